"""Exact answers for finite environments, and pictures of tables."""

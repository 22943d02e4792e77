"""Hydra and the terminal. Nothing below this package imports it."""

"""Making, stepping and restoring environments."""

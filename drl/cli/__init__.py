"""The command line. Nothing below this package imports it."""

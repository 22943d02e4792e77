"""The course's environments."""

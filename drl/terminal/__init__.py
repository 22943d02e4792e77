"""What is shown to the user while a command runs, and after it."""

"""Opening and closing one command, and its progress bar."""

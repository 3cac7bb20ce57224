"""What happens inside one run, on whichever worker has it."""

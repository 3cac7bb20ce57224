"""A result as one file that others can check: `export` writes it, and `reproduce` reads it."""

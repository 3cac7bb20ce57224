"""`python -m rlverdict`."""

from rlverdict.cli import cli

if __name__ == "__main__":
    cli()

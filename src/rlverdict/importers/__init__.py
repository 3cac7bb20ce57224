"""Results made elsewhere, read into our tables. Nothing here unpickles."""

from rlverdict.importers.reading import Imported, read_results

__all__ = ["Imported", "read_results"]

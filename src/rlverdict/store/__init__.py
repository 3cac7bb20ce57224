"""Runs on disk: what identifies one, and the files that it keeps."""

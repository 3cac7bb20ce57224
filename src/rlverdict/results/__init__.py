"""A result's tables, its metadata and its folder."""

"""Kedro's config loader, context, catalog and hooks."""

"""From an experiment file to stored, evaluated runs."""

"""The report's tables as plain text, for every format to escape in its way."""

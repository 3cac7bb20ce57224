"""Statistics of scores, ours or made elsewhere."""

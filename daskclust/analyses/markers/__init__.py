"""The genes that mark each group."""

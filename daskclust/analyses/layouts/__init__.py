"""Two-dimensional maps."""

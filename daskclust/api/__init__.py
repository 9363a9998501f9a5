"""The public functions; each reads as its list of steps."""

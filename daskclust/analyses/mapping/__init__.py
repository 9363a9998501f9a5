"""Labelling a query from a reference."""

"""A result: its cells, its clusters and its history, and how results are used together."""

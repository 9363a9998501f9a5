"""The command line, pictures and the report."""

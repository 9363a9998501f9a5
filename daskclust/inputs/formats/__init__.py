"""One module a file format; each turns a location into a Source."""

"""Arrays in, arrays out: nothing here knows about files or Dask."""

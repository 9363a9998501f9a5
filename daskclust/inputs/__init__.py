"""Every input format, as one Dask array of CSR row blocks with its obs and var."""

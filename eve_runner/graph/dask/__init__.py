"""Running steps on Dask workers that share the store's file system. Only ids travel through the scheduler."""

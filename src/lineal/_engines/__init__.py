"""Running a function over the parts of a source: on threads, or on Dask."""

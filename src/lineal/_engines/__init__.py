"""Engines run a function over the parts of a source: on threads, on Dask or on Spark."""

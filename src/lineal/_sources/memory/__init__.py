"""Rows that a program holds: arrays, frames and Dask collections."""

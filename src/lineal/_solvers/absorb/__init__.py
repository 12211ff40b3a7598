"""Sweeping absorbed effects out of the rows."""

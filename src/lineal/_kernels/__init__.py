"""Arithmetic on arrays, with no knowledge of tables or models."""

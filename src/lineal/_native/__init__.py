"""Arithmetic on arrays, with no knowledge of tables or models. The inner loops are in `c/`."""

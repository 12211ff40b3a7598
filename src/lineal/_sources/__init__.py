"""Whatever holds the rows, read as batches of columns."""

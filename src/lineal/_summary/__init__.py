"""The cross-products of rows, and the algebra on them."""

"""What drives the solvers: least squares once, or a search over penalties."""

"""Losses other than squared error. Each is driven by fits of least squares."""

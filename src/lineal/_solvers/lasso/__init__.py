"""Lasso, elastic net and bounds, by coordinate descent."""

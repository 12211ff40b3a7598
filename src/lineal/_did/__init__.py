"""Difference in differences, where units are treated at different times."""

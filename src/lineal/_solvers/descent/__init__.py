"""Gradient descent: passes over the rows themselves, O(nonzeros) each."""

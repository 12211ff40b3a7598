"""Choosing terms and settings, and measuring the held-out error."""

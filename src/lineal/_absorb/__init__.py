"""Sweeping fixed effects out of rows."""

"""The one way from data to a fit."""

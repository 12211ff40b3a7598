"""The rules that find what a user should be told about a fit."""

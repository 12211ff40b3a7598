"""The designed rows, and all that reads them: screening, passes, and keeping them."""

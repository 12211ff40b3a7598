"""The designed rows, and the passes over them."""

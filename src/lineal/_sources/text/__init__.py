"""Files whose cells are text."""

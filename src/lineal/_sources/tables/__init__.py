"""Files whose columns have types."""

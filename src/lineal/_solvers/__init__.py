"""From data and an objective to a fitted model."""

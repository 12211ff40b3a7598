"""What follows from a fitted model: statistics and predictions."""

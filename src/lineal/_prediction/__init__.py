"""A model on new rows: predictions, intervals, scores and margins."""

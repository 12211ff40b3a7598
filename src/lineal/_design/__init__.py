"""From columns to the terms of a model."""

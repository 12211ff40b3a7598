"""The public faces of many models at once."""

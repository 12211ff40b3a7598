"""Many small models at once: one for each group, or for each window."""

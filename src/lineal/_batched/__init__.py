"""Many problems at once: groups, windows and targets."""

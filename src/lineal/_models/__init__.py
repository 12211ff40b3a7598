"""The public faces of one model and of many."""

"""From rows to their cross-products."""

"""Files with their reading options."""

"""What each solver costs for a shape of data, and which one to use."""

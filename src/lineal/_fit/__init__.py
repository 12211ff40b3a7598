"""From a request to a model: its options, its data, and the choice of a solver."""

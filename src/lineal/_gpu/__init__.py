"""Arrays that lie on a GPU, and the block products that are made there. CuPy is imported late."""

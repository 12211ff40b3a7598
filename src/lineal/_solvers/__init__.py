"""From cross-products to coefficients."""

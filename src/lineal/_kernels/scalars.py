"""Double-double arithmetic on single numbers, for the compiled kernels."""

from lineal._kernels.jit import fma, kernel


@kernel()
def add_product(
    hi: float, lo: float, a_hi: float, a_lo: float, b_hi: float, b_lo: float
) -> tuple[float, float]:
    """(hi + lo) + a · b in double-double."""
    product = a_hi * b_hi
    small = fma(a_lo, b_hi, fma(a_hi, b_lo, fma(a_hi, b_hi, -product)))
    large, error = two_sum(hi, product)
    small += lo + error
    total = large + small
    return total, small - (total - large)


@kernel()
def two_sum(a: float, b: float) -> tuple[float, float]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)

"""Numba's set-up. Importing it costs half a second, so only large inputs do."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

F = TypeVar("F", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[F], F]:
    def compile_lazily(function: F) -> F:
        try:
            return cast(F, numba.njit(nogil=True, cache=True, **options)(function))
        except RuntimeError:  # Numba found no folder that it may write its cache to.
            return cast(F, numba.njit(nogil=True, **options)(function))

    return compile_lazily


# For kernels that allocate nothing. Counting references to each slice would take atomic operations.
lean_kernel = kernel(_nrt=False)


def read_only(array: Any) -> Any:
    """Numba compiles again for a read-only array, so make them all that."""
    view = array.view()
    view.flags.writeable = False
    return view


def _fused_multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return numba.float64(numba.float64, numba.float64, numba.float64), generate


def _count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], context.get_constant(numba.boolean, False))

    return numba.uint64(numba.uint64), generate


def _use_widest_vectors(typing_context: Any) -> Any:
    """On Intel cores LLVM vectorises loops at half of AVX-512's width unless a function asks."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # llvmlite's own `add` takes no attribute with a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return numba.void(), generate


use_widest_vectors = intrinsic(_use_widest_vectors)
fma = intrinsic(_fused_multiply_add)
trailing_zeros = intrinsic(_count_trailing_zeros)

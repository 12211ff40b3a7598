"""Telling arrays that lie on a GPU, and moving arrays to and from one."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from lineal._errors import InputError, LinealError
from lineal._message import option
from lineal._text import counted, reason

# An array of CuPy or, where that is said, of NumPy. It may be a sparse matrix.
Array: TypeAlias = Any


def cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise LinealError(
            "Work on a GPU needs CuPy. Install lineal with its extra [gpu], which is for CUDA 13, "
            "or install cupy-cuda12x."
        ) from None
    return cupy


def require_gpu(number: int) -> None:
    runtime = cupy().cuda.runtime
    try:
        count, cause = runtime.getDeviceCount(), ""
    except runtime.CUDARuntimeError as error:
        count, cause = 0, f" ({reason(error)})"
    if number >= count:
        seen = f"There is no GPU cuda:{number}: CUDA finds {counted(count, 'GPU')}{cause}. "
        raise LinealError(seen + "To fit on the CPU, use " + option("device", "cpu") + ".")


@contextmanager
def on_device(number: int) -> Iterator[None]:
    """Work on that GPU, and name the cause if its memory runs out."""
    cuda = cupy().cuda
    try:
        with cuda.Device(number):
            yield
    except cuda.memory.OutOfMemoryError as error:
        raise LinealError(
            f"The GPU cuda:{number} has too little free memory ({reason(error)}). Free some, such "
            "as PyTorch's cache, or use " + option("device", "cpu") + "."
        ) from None


def is_on_gpu(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return False
    if hasattr(kind, "is_cuda"):
        return bool(value.is_cuda)
    # JAX has the attribute on every array, and refuses it on the CPU.
    interface = "__cuda_array_interface__"
    is_dense = hasattr(kind, interface) and hasattr(value, interface)
    return is_dense or kind.__module__.startswith("cupyx.")


def is_sparse(array: Array) -> bool:
    return hasattr(array, "tocsr")


def gpu_of(array: Array) -> int:
    return int((array.data if is_sparse(array) else array).device.id)


def as_cupy(value: Any, name: str = "X") -> Array:
    """Return CuPy's view of real numbers on a GPU, once the work that makes them is done."""
    cp, array = cupy(), value
    if hasattr(type(value), "is_cuda"):
        array = _of_tensor(value.detach())
    elif not (isinstance(value, cp.ndarray) or is_sparse(value)):
        array = cp.from_dlpack(value) if hasattr(value, "__dlpack__") else cp.asarray(value)
    if array.dtype.kind not in "fiub" or not array.ndim:
        held = f"{array.dtype} values" if array.ndim else "a single value"
        raise InputError(f"{name} must be an array of real numbers, but it is {held}.")
    with on_device(gpu_of(array)):
        # Other threads read it on streams of their own.
        cp.cuda.get_current_stream().synchronize()
        return array.tocsr() if is_sparse(array) else array


def _of_tensor(tensor: Any) -> Array:
    if str(tensor.layout) == "torch.strided":
        return cupy().from_dlpack(tensor.float() if "bfloat" in str(tensor.dtype) else tensor)
    from cupyx.scipy.sparse import csr_matrix

    rows = tensor.to_sparse_csr()
    parts = rows.values().double(), rows.col_indices(), rows.crow_indices()
    with on_device(tensor.device.index):
        return csr_matrix(tuple(map(_of_tensor, parts)), shape=tuple(tensor.shape))


def like(array: Array, original: Any) -> Any:
    """Return CuPy's array as one of the original's library."""
    if hasattr(type(original), "is_cuda"):
        return sys.modules["torch"].from_dlpack(array)
    if hasattr(original, "__array_namespace__") and not isinstance(original, cupy().ndarray):
        return original.__array_namespace__().from_dlpack(array)
    return array


def to_gpu(array: Array, number: int) -> Array:
    """Return an array on that GPU, which is a copy unless it lies there."""
    with on_device(number):
        return cupy().asarray(array)


def on_host(value: Any) -> Any:
    """Return a copy of an array that lies on a GPU, and anything else as it is."""
    if not is_on_gpu(value):
        return value
    array = value if type(value).__module__.startswith("cupy") else as_cupy(value)
    with on_device(gpu_of(array)):
        return array.get() if is_sparse(array) else array.get(order="A")

"""The fixture `gpu`: CuPy on a real GPU or, where there is none, a stand-in made of NumPy.

Like CuPy's, the stand-in's arrays refuse to mix with NumPy's or to become them unasked. So it tests
all but the CUDA kernels, whose work it gives to the CPU's.
"""

import sys
from contextlib import nullcontext
from functools import cache
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse

from lineal._gpu import arrays, kernels
from lineal._native.dense import Columns
from lineal._native.doubledouble import DD, two_sum


@cache
def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


@pytest.fixture
def real_gpu(gpu):
    if not has_gpu():
        pytest.skip("there is no GPU, or no CuPy")
    return gpu


@pytest.fixture
def gpu(monkeypatch):
    """`put` moves an array there. `launches` and `copied` count kernels, and bytes sent back."""
    if not has_gpu():
        for name, module in stand_ins().items():
            module.__spec__ = ModuleSpec(name, None)
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(kernels, "Run", Run)
        monkeypatch.setattr(kernels, "Sums", Sums)
    import cupy
    from cupyx.scipy.sparse import csr_matrix

    def put(array):
        return csr_matrix(array) if hasattr(array, "tocsr") else cupy.asarray(array)

    seen, run, on_host = SimpleNamespace(put=put, launches=0, copied=0), kernels.Run, arrays.on_host

    def counted_run(*arguments):
        seen.launches += 1
        return run(*arguments)

    def counted_copy(value):
        copy = on_host(value)
        seen.copied += 0 if copy is value else getattr(copy, "nbytes", 8 * copy.size)
        return copy

    monkeypatch.setattr(kernels, "Run", counted_run)
    monkeypatch.setattr(arrays, "on_host", counted_copy)
    for name, module in list(sys.modules.items()):
        if name.startswith("lineal.") and vars(module).get("on_host") is on_host:
            monkeypatch.setattr(module, "on_host", counted_copy)
    return seen


def _inner(value, takes_host=False):
    if type(value) in (list, tuple):
        return type(value)(_inner(one, takes_host) for one in value)
    if isinstance(value, np.ndarray) and value.ndim and not takes_host:
        raise TypeError("An array of NumPy is mixed with one of CuPy.")
    return value._held if isinstance(value, _Held) else value


def _outer(value):
    if type(value) is tuple:
        return tuple(map(_outer, value))
    if scipy.sparse.issparse(value):
        return SparseMatrix(value)
    return Array(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _lifted(function, takes_host=False):
    def call(*arguments, **options):
        options = {name: _inner(value, takes_host) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return _outer(function(*_inner(arguments, takes_host), **options))

    return call


class _Held:
    def __init__(self, held):
        self._held = held

    def __getattr__(self, name):
        if name.startswith("_") or name == "flags":
            raise AttributeError(name)
        value = getattr(self._held, name)
        if callable(value):
            return _lifted(value, takes_host=name == "take")
        return value if name in ("nnz", "has_canonical_format") else _outer(value)

    def __getitem__(self, index):
        return _outer(self._held[_inner(index, takes_host=True)])

    def get(self, order="C"):
        return self._held.copy(order) if isinstance(self, Array) else self._held.copy()


class SparseMatrix(_Held):
    __module__ = "cupyx.scipy.sparse"

    def __matmul__(self, other):
        return _outer(self._held @ _inner(other))


class Array(_Held, np.lib.mixins.NDArrayOperatorsMixin):
    __module__, __cuda_array_interface__, device = "cupy", None, SimpleNamespace(id=0)
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._held.flags.c_contiguous))

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _lifted(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        return _lifted(function)(*arguments, **options)

    def __setitem__(self, index, values):
        self._held[_inner(index, takes_host=True)] = _inner(values)

    def set(self, values):
        assert (values.dtype, values.strides) == (self.dtype, self.strides)
        self._held[:] = values

    def __len__(self):
        return len(self._held)

    def __bool__(self):
        return bool(self._held)

    def __float__(self):
        return float(self._held)

    def __int__(self):
        return int(self._held)


class _Device(nullcontext):
    mem_info = (2**34, 2**34)


class _CuPy(SimpleNamespace):
    def __getattr__(self, name):
        function = getattr(np, name)
        return function if isinstance(function, np.ufunc) else _lifted(function)


def _asarray(values):
    return values if isinstance(values, Array) else Array(np.array(values))


def stand_ins():
    event = SimpleNamespace(synchronize=lambda: None)
    cuda = SimpleNamespace(
        Device=_Device,
        Stream=SimpleNamespace(ptds=nullcontext()),
        get_current_stream=lambda: SimpleNamespace(**vars(event), record=lambda: event),
        memory=SimpleNamespace(OutOfMemoryError=type("OutOfMemoryError", (MemoryError,), {})),
        runtime=SimpleNamespace(getDeviceCount=lambda: 1, CUDARuntimeError=RuntimeError),
    )
    pool = SimpleNamespace(free_bytes=lambda: 0)
    cupy = _CuPy(ndarray=Array, asarray=_asarray, cuda=cuda, get_default_memory_pool=lambda: pool)
    sparse = SimpleNamespace(csr_matrix=_lifted(scipy.sparse.csr_matrix))
    cupyx = SimpleNamespace(empty_pinned=np.empty)
    return {"cupy": cupy, "cupyx": cupyx, "cupyx.scipy.sparse": sparse}


class Sums:
    def __init__(self, *shape):
        self.total = DD.zeros(shape)

    def rounded(self):
        return self.total.hi

    def precise(self):
        return self.total


class Run:
    def __init__(self, matrix, rest, shift, scale):
        sides = _inner([matrix] if rest is None else [matrix, rest])
        assert len(matrix) and all(side.dtype in kernels.TYPES for side in sides)
        self._table = np.column_stack([np.ones(len(matrix)), *sides])
        self._columns, self._frame = Columns(self._table[:, 1:], []), (shift, scale)
        self.rows = len(matrix)

    def add_gram(self, roots, sums):
        sums.total += self._columns.gram(_inner(roots), *self._frame)

    def add_precise_gram(self, weights, unit, sums):
        sums.total += self._columns.precise_gram(_inner(weights), *self._frame, unit)

    def multiply(self, slopes, hi, lo=None):
        with np.errstate(all="ignore"):
            values = (self._exact().T * slopes[:, None]).sum()
        hi[:] = Array(values.hi)
        if lo is not None:
            lo[:] = Array(values.lo)

    def add_products(self, hi, lo, weights, sums):
        residuals = DD(_inner(hi), np.zeros(len(hi)) if lo is None else _inner(lo))
        residuals = residuals if weights is None else residuals * _inner(weights)
        sums.total += (self._exact() * residuals[:, None]).sum()

    def _exact(self):
        shift, scale = self._frame
        return two_sum(self._table * scale, -shift * scale)

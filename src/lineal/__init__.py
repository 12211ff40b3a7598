"""Linear regression for ten rows or ten billion: fast, and never silently wrong."""

from lineal._api import fit, load, merge, plan, tune
from lineal._descent.conjugate import CG
from lineal._descent.settings import SGD
from lineal._errors import InputError, LinealError, LinealWarning
from lineal._model import Model
from lineal._solvers.exact import Exact
from lineal._sources.scan import scan
from lineal._version import __version__

__all__ = [
    "CG",
    "SGD",
    "Exact",
    "InputError",
    "LinealError",
    "LinealWarning",
    "Model",
    "__version__",
    "fit",
    "load",
    "merge",
    "plan",
    "scan",
    "tune",
]

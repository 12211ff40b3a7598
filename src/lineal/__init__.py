"""Linear regression for ten rows or ten billion: fast, and never silently wrong."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from lineal._errors import InputError, LinealError
from lineal._version import __version__

__all__ = [
    "CG",
    "SGD",
    "Conley",
    "Exact",
    "InputError",
    "LinealError",
    "LinealWarning",
    "Model",
    "Models",
    "Table",
    "__version__",
    "anova",
    "compare",
    "cross_validate",
    "describe",
    "did",
    "fit",
    "fit_by",
    "load",
    "merge",
    "plan",
    "rolling",
    "scan",
    "tune",
]

if _TYPE_CHECKING:
    from lineal._api import (
        CG,
        SGD,
        Conley,
        Exact,
        Model,
        Models,
        Table,
        anova,
        compare,
        cross_validate,
        describe,
        did,
        fit,
        fit_by,
        load,
        merge,
        plan,
        rolling,
        scan,
        tune,
    )
    from lineal._diagnosis import LinealWarning
else:
    # The rest is imported when first used, so that `lineal --help` need not load NumPy.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'lineal' has no attribute {name!r}")
        module = "lineal._diagnosis" if name == "LinealWarning" else "lineal._api"
        globals()[name] = value = getattr(_import_module(module), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

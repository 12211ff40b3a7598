"""An iterative fit beside the exact one."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from lineal._errors import OptionError
from lineal._fit.fit import fit_model
from lineal._fit.options import FitOptions
from lineal._fitted import IterativeFit
from lineal._inference.statistics import results


def fit_and_check(
    data: Any, target: Any, options: FitOptions
) -> tuple[IterativeFit, dict[str, Any]]:
    if options.solver_name not in ("cg", "sgd"):
        raise OptionError("--check goes with --solver sgd or --solver cg.")
    if isinstance(options.validation, float):
        raise OptionError("--check compares fits of all the rows, so --validation must be a file.")
    start = time.perf_counter()
    fitted = fit_model(data, target, options)
    middle = time.perf_counter()
    exact = fit_model(
        data,
        target,
        replace(
            options,
            solver="exact",
            validation=None,
            ridge=[fitted.penalty.ridge] if options.search else options.ridge,
        ),
    )
    stop = time.perf_counter()
    assert isinstance(fitted, IterativeFit)
    loss, best, spread = results(fitted)["loss"], results(exact)["loss"], fitted.spread
    effect = spread[fitted.positions]
    gap = np.abs((fitted.slopes - exact.slopes) * effect).max(initial=0)
    largest = np.abs(exact.slopes * effect).max(initial=0)
    return fitted, {
        "exact_loss": best,
        "excess_loss": float((loss - best) / (max(best, 1e-12 * spread[-1] ** 2) or 1)),
        "coefficient_gap": float(gap / (largest or 1)),
        "seconds": middle - start,
        "exact_seconds": stop - middle,
    }

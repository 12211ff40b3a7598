"""An iterative fit beside the exact one."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from lineal._descent.dataset import parameter_positions
from lineal._errors import OptionError
from lineal._fitted import DescentFit, Fitted
from lineal._inference.statistics import results
from lineal._run.fit import FitOptions, fit_model


def fit_and_check(data: Any, target: Any, options: FitOptions) -> tuple[Fitted, dict[str, Any]]:
    if options.descent is None:
        raise OptionError("--check goes with --solver sgd.")
    if isinstance(options.validation, float):
        raise OptionError("--check compares fits of all the rows, so --validation must be a file.")
    start = time.perf_counter()
    fitted = fit_model(data, target, options)
    middle = time.perf_counter()
    exact = fit_model(data, target, replace(options, solver="exact", validation=None))
    stop = time.perf_counter()
    assert isinstance(fitted, DescentFit)
    descent, best = fitted.descent, results(exact)["loss"]
    spread = np.sqrt(descent.moments.variance)
    effect = spread[parameter_positions(fitted.design, fitted.tally, descent.keys)]
    gap = np.abs((fitted.slopes - exact.slopes) * effect).max(initial=0)
    largest = np.abs(exact.slopes * effect).max(initial=0)
    return fitted, {
        "exact_loss": best,
        "excess_loss": float((descent.loss - best) / (max(best, 1e-12 * spread[-1] ** 2) or 1)),
        "coefficient_gap": float(gap / (largest or 1)),
        "seconds": middle - start,
        "exact_seconds": stop - middle,
    }

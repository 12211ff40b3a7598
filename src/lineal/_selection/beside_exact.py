"""An iterative fit beside the exact one."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from lineal._errors import OptionError
from lineal._fitted import Fit
from lineal._flow.solve import fit_model
from lineal._inference.statistics import results
from lineal._spec.spec import FitOptions


def fit_and_check(data: Any, target: Any, options: FitOptions) -> tuple[Fit, dict[str, Any]]:
    if getattr(options.solver, "name", options.solver) in ("auto", "exact"):
        raise OptionError("--check goes with --solver sgd or --solver cg.")
    if not options.objective.is_smooth:
        raise OptionError(
            "--check does not go with a lasso or bounds, whose duality gap is their check."
        )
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
            ridge=[fitted.objective.ridge] if fitted.curve else options.ridge,
        ),
    )
    stop = time.perf_counter()
    assert fitted.spreads is not None
    loss, best, spread = results(fitted)["loss"], results(exact)["loss"], fitted.spreads
    effect = spread[:-1]
    gap = np.abs((fitted.slopes - exact.slopes) * effect).max(initial=0)
    largest = np.abs(exact.slopes * effect).max(initial=0)
    return fitted, {
        "exact_loss": best,
        "excess_loss": float((loss - best) / (max(best, 1e-12 * spread[-1] ** 2) or 1)),
        "coefficient_gap": float(gap / (largest or 1)),
        "seconds": middle - start,
        "exact_seconds": stop - middle,
    }

"""An iterative fit beside the exact one, for `lineal fit --check`."""

import time
from collections.abc import Callable

import numpy as np

from lineal._errors import OptionError
from lineal._fitted import Fit
from lineal._inference.statistics import stats_of
from lineal._model import Model
from lineal._models.models import Models
from lineal._spec.spec import Spec


def fit_and_check(
    fit: Callable[[Spec], Model | Models], spec: Spec
) -> tuple[Model | Models, dict[str, float]]:
    """Return the fit and its gaps from the exact one. Of many models, the worst one's."""
    if spec.method.solver_name not in ("sgd", "cg"):
        raise OptionError("--check goes with --solver sgd or --solver cg.")
    if isinstance(spec.execution.validation, float):
        raise OptionError("--check compares fits of all the rows, so --validation must be a file.")
    start = time.perf_counter()
    fitted = fit(spec)
    middle, fits = time.perf_counter(), _by_key(fitted)
    searched = {one.objective.ridge for one in fits.values() if one.curve}
    exact_fits: dict[object, Fit] = {}
    for ridge in searched or [None]:
        strength = {} if ridge is None else {"ridge": [ridge]}
        exact = _by_key(fit(spec.changed(solver="exact", validation=None, **strength)))
        exact_fits |= {k: exact[k] for k, f in fits.items() if ridge in (None, f.objective.ridge)}
    seconds = {"seconds": middle - start, "exact_seconds": time.perf_counter() - middle}
    gaps = (_gaps(fits[key], exact) for key, exact in exact_fits.items())
    return fitted, max(gaps, key=lambda gap: gap["excess_loss"]) | seconds


def _by_key(fitted: Model | Models) -> dict[object, Fit]:
    models = fitted.items() if isinstance(fitted, Models) else [(None, fitted)]
    return {key: model._fitted for key, model in models}


def _gaps(fitted: Fit, exact: Fit) -> dict[str, float]:
    sds = fitted.evidence.sds
    loss, best = stats_of(fitted).loss, stats_of(exact).loss
    assert sds is not None and loss is not None and best is not None
    gap = np.abs((fitted.slopes - exact.slopes) * sds[:-1]).max(initial=0)
    largest = np.abs(exact.slopes * sds[:-1]).max(initial=0)
    return {
        "exact_loss": best,
        "excess_loss": float((loss - best) / (max(best, 1e-12 * sds[-1] ** 2) or 1)),
        "coefficient_gap": float(gap / (largest or 1)),
    }

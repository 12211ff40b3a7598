"""An iterative fit beside the exact one."""

import time

import numpy as np

from lineal._errors import OptionError
from lineal._fitted import Fit
from lineal._flow.prepare import open_rows
from lineal._inference.statistics import results
from lineal._refusals import Feature, require_compatible
from lineal._spec.spec import Spec


def fit_and_check(data: object, target: object, spec: Spec) -> tuple[Fit, dict[str, float]]:
    """Only the shell offers this."""
    if spec.method.solver_name in ("auto", "exact"):
        raise OptionError("--check goes with --solver sgd or --solver cg.")
    if not spec.objective.is_smooth:
        raise OptionError(
            "--check does not go with a lasso or bounds, whose duality gap is their check."
        )
    if isinstance(spec.execution.validation, float):
        raise OptionError("--check compares fits of all the rows, so --validation must be a file.")

    def fit(spec: Spec) -> Fit:
        opened = open_rows(data, target, spec)
        require_compatible(
            {Feature.BESIDE_EXACT: True, Feature.MANY_MODELS: opened.rows.design.targets[1:]}
        )
        return opened.solved(spec).finish(0)

    start = time.perf_counter()
    fitted = fit(spec)
    middle, ridge = time.perf_counter(), fitted.objective.ridge
    exact = fit(
        spec.changed(solver="exact", validation=None, ridge=[ridge] if fitted.curve else ridge)
    )
    stop = time.perf_counter()
    assert fitted.evidence.sds is not None
    loss, best, spread = results(fitted)["loss"], results(exact)["loss"], fitted.evidence.sds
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

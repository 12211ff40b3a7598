"""Fitting by conjugate gradients, or through the dual system."""

from dataclasses import replace
from typing import Any, NamedTuple

from lineal._data.passes import Passes, Total
from lineal._data.resident import Reader, dense_count, roles_of
from lineal._engines.progress import epoch_bar, executor_for
from lineal._engines.threads import blas_threads
from lineal._errors import InputError
from lineal._fit.descent import quiet_executor
from lineal._fit.options import FitOptions
from lineal._fitted import ConjugateFit
from lineal._inference.cautions import about_conjugate, about_data
from lineal._machine import usable_memory
from lineal._solvers.cg import CG, Problem, solve_by_conjugates
from lineal._solvers.descent.path import fold_moments, validate_by_conjugates
from lineal._solvers.dual import solve_dual
from lineal._data.resident import measured
from lineal._summary.stack import require_few_folds
from lineal._summary.summary import LevelKey

# The most of a table's rows that stay in memory. The rest wait in temporary files.
_KEPT_BYTES, _KEPT_SHARE = 2**31, 0.25


class _Labels(NamedTuple):
    keys: tuple[LevelKey, ...]
    folds: int


def fit_by_conjugates(
    solver: CG, options: FitOptions, passes: Passes, is_dual: bool = False
) -> ConjugateFit:
    problem, labels, total = (_scattered if passes.source.is_spread else _gathered)(passes)
    penalty, curve, notes = options.penalty, None, list(total.notes)
    with blas_threads(passes.executor.threads):
        start = solve_dual(problem, penalty) if is_dual else None
    with epoch_bar(None, options.progress, "Iteration") as report, blas_threads(1):
        if search := options.search:
            require_few_folds(labels.folds)
            folds = fold_moments(problem, labels.folds)
            curve, converged = validate_by_conjugates(
                solver, problem, folds, search.strengths, penalty.standardize, report
            )
            penalty = replace(penalty, ridge=curve.best)
            if not converged:
                notes.append("CG did not converge on some folds, so their scores are approximate.")
        end = solve_by_conjugates(solver, problem, penalty, report, start, start is not None)
    if is_dual and start is None:
        notes.append(
            "The dual system is too near singular for float64, so CG took over. "
            "For an exact fit, use --precision high."
        )
    end = replace(end, keys=labels.keys)
    fitted = ConjugateFit(passes.design, total.tally, penalty, end, curve=curve)
    return replace(fitted, warnings=(*notes, *about_data(fitted), *about_conjugate(fitted)))


def _gathered(passes: Passes) -> tuple[Problem, _Labels, Total[Any]]:
    reader = Reader(passes, quiet := quiet_executor(passes))
    data = reader.dataset(room=min(_KEPT_BYTES, _KEPT_SHARE * usable_memory()))
    first = next(data.training.windows())
    dense = first.dense.shape[1]
    entries = dense + first.entries_per_row
    problem = Problem(
        data.training.windows, data.training.moments, data.roles, dense, entries, quiet
    )
    return (
        problem,
        _Labels(data.keys, len(reader.packer.folds)),
        Total(None, data.tally, data.notes),
    )


def _scattered(passes: Passes) -> tuple[Problem, _Labels, Total[Any]]:
    from lineal._data.scattered import scatter

    quiet, design = executor_for(passes.source, "", passes.executor.threads, False), passes.design
    window: Any
    window, total = scatter(passes, quiet)
    assert total.value is not None
    labels, dense = _Labels(tuple(total.value.keys), len(total.value.folds)), dense_count(design)
    roles = roles_of(design, total.tally, labels.keys)
    moments = measured(window, len(roles.is_free), quiet)
    if moments.rows != total.tally.rows:
        raise InputError(f"{passes.source.name} changed between two readings of it.")
    return Problem(lambda: [window], moments, roles, dense, dense, quiet), labels, total

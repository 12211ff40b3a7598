"""Fitting by conjugate gradients, or through the dual system."""

from dataclasses import replace

from lineal._descent.conjugate import CG, Problem, solve_by_conjugates
from lineal._descent.dataset import Reader
from lineal._descent.dual import solve_dual
from lineal._descent.path import fold_moments, validate_by_conjugates
from lineal._executor import blas_threads
from lineal._fitted import ConjugateFit
from lineal._inference.cautions import about_conjugate, about_data
from lineal._machine import usable_memory
from lineal._run.descent import quiet_executor
from lineal._run.options import FitOptions
from lineal._run.progress import epoch_bar
from lineal._summary.folds import require_few_folds
from lineal._summary.passes import Passes

# The most of a table's rows that stay in memory. The rest wait in temporary files.
_KEPT_BYTES, _KEPT_SHARE = 2**31, 0.25


def fit_by_conjugates(
    solver: CG, options: FitOptions, passes: Passes, is_dual: bool = False
) -> ConjugateFit:
    reader = Reader(passes, quiet := quiet_executor(passes))
    data = reader.dataset(room=min(_KEPT_BYTES, _KEPT_SHARE * usable_memory()))
    windows, penalty, curve, notes = data.training.windows, options.penalty, None, list(data.notes)
    first = next(windows())
    dense = first.dense.shape[1]
    entries = dense + first.entries_per_row
    problem = Problem(windows, data.training.moments, data.roles, dense, entries, quiet)
    with blas_threads(quiet.threads):
        start = solve_dual(problem, penalty) if is_dual else None
    with epoch_bar(None, options.progress, "Iteration") as report, blas_threads(1):
        if search := options.search:
            require_few_folds(len(reader.packer.folds))
            folds = fold_moments(problem, len(reader.packer.folds))
            curve, converged = validate_by_conjugates(
                solver, problem, folds, search.strengths, penalty.standardize, report
            )
            penalty = replace(penalty, ridge=curve.best)
            if not converged:
                notes.append("CG did not converge on some folds, so their scores are approximate.")
        end = solve_by_conjugates(solver, problem, penalty, report, start)
    end = replace(end, keys=data.keys, is_dual=start is not None)
    fitted = ConjugateFit(passes.design, data.tally, penalty, end, curve=curve)
    return replace(fitted, warnings=(*notes, *about_data(fitted), *about_conjugate(fitted)))

"""Fitting and updating by gradient descent."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from lineal._data.passes import Passes
from lineal._data.resident import Dataset, Reader
from lineal._data.rows import MANY_ROWS
from lineal._engines.progress import epoch_bar, executor_for
from lineal._engines.threads import Executor, blas_threads
from lineal._errors import InputError, OptionError
from lineal._fit.predict import NewData, open_for
from lineal._fitted import DescentFit, Fitted
from lineal._inference.cautions import about_data, about_descent
from lineal._solvers.descent.offline import solve_by_descent
from lineal._solvers.descent.online import learn_online
from lineal._solvers.sgd import SGD
from lineal._summary.system import Penalty


def fit_by_descent(
    solver: SGD, passes: Passes, penalty: Penalty, seed: int, validation: Any, progress: bool | None
) -> DescentFit:
    source, design, quiet = passes.source, passes.design, quiet_executor(passes)
    # One epoch over a large matrix is asked for to save time, which measuring it would double.
    is_one_pass = (
        solver.epochs == 1
        and not solver.plain
        and validation is None
        and (source.rows or 0) >= MANY_ROWS
        and not (design.coded_terms or design.derived)
        and source.whole(design.fields) is not None
    )
    if source.repeatable and not is_one_pass:
        data = read_dataset(passes, solver, seed, validation)
        total = None if solver.epochs == "auto" else solver.epochs
        with epoch_bar(total, progress) as report, blas_threads(1):
            descent = solve_by_descent(solver, data, penalty, seed, quiet, report)
        tally, notes = data.tally, data.notes
    else:
        wants_more = solver.epochs not in ("auto", 1) or solver.tol != "auto"
        if not is_one_pass and (wants_more or validation is not None):
            raise InputError(
                f"{source.name} is a pipe or an iterator, which SGD learns from in one pass. For "
                "epochs, tol or validation, give a file, a frame or a list."
            )
        reader = Reader(passes, quiet)
        learned = learn_online(solver, seed, penalty, design, reader, quiet)
        reader.require_rows()
        assert learned is not None
        descent, tally, notes = learned, reader.total.tally, reader.total.judged().notes
    fitted = DescentFit(design, tally, penalty, descent)
    return replace(fitted, warnings=(*notes, *about_data(fitted), *about_descent(fitted)))


def update_by_descent(fitted: DescentFit, passes: Passes) -> tuple[Fitted, list[str]]:
    """The model after one more pass, over new rows, and the warnings about those rows."""
    descent, quiet = fitted.descent, quiet_executor(passes)
    reader = Reader(passes, quiet, descent.keys)
    earlier, design = (descent, fitted.tally), passes.design
    learned = learn_online(
        descent.solver, descent.seed, fitted.penalty, design, reader, quiet, earlier
    )
    total = reader.total.judged()
    updated = replace(fitted, tally=fitted.tally + total.tally, descent=learned or descent)
    warnings = [*total.notes, *total.tally.warnings()]
    return replace(updated, warnings=(*about_data(updated), *about_descent(updated))), warnings


def read_dataset(passes: Passes, solver: SGD, seed: int, validation: Any) -> Dataset:
    held_out, other = 0.0, None
    if isinstance(validation, Real):
        held_out = float(validation)
        if not 0 < held_out < 1:
            raise OptionError(f"A validation fraction is between 0 and 1, not {validation!r}.")
    elif validation is not None:
        is_pair = isinstance(validation, tuple | list) and len(validation) == 2
        is_pair = is_pair and np.ndim(validation[1]) == 1
        source, design = open_for(
            passes.design, NewData(*validation) if is_pair else NewData(validation)
        )
        source.name = "The validation X" if source.name == "X" else source.name
        other = Passes(source, design, executor_for(source, "", passes.executor.threads, False))
    reader = Reader(passes, quiet_executor(passes))
    return reader.dataset(np.random.default_rng([seed, 0]), solver.shuffle, held_out, other)


def quiet_executor(passes: Passes) -> Executor:
    return executor_for(None, "", passes.executor.threads, progress=False)

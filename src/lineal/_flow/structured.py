"""Fits with absorbed effects or instruments, and errors that are clustered in several ways."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from lineal._absorb.pieces import SweptPieces
from lineal._absorb.singletons import dropping_singletons
from lineal._absorb.sweep import Sweeper
from lineal._design.coding import Coding
from lineal._design.design import Design
from lineal._fitted import Fit
from lineal._inference.instruments import with_first_stages
from lineal._inference.lone import about_lone, lone_terms
from lineal._inference.sandwich import Equation, with_panel_errors
from lineal._native.doubledouble import Floats
from lineal._problem.problem import Problem
from lineal._rows.panel import Panel
from lineal._rows.rows import changed
from lineal._rows.total import Reducer, Total
from lineal._solvers.exact import Exact
from lineal._solvers.ladder import WANTED_DIGITS
from lineal._solvers.stages import Stage, Stages, all_singletons
from lineal._summary.mixtures import Mixtures, Regressed
from lineal._summary.swept import Swept

# Up to this many values, double-double takes only milliseconds.
_SMALL_VALUES = 2**19


def fit_structured(data: Problem, solver: Exact, kind: str | None, lags: int | None) -> Fit:
    """With robust errors of that `kind`, if any."""
    design = data.design
    is_in_memory = data.source.size == data.source.rows and not data.source.is_distributed
    if not design.absorbed or (len(design.absorbed) == 1 and not (kind or is_in_memory)):
        read, swept = _added_up(data, design)
        errors = partial(_errors, _read_again(data), (), kind, lags) if kind else None
        return model_of(Stages(read, swept, solver), errors)
    panel, has_frequencies = Panel.read(data), design.weight_kind == "frequency"
    read, rows = data.coding(data.reading.tally), panel
    if kind or len(design.absorbed) > 1:
        rows, dropped = dropping_singletons(panel, has_frequencies)
        if dropped.rows == panel.rows:
            raise all_singletons(design)
    sweeper = Sweeper(rows if len(design.absorbed) > 1 else panel, has_frequencies)
    precise = solver.precision == "high" or panel.rows * panel.width <= _SMALL_VALUES
    swept = sweeper.swept(precise)
    swept = replace(swept, dropped=dropped) if len(design.absorbed) > 1 else swept
    stages = Stages(read, swept, solver)
    first = stages.solved.model.regressed
    if not precise and (first.solution.digits < WANTED_DIGITS or first.cholesky.doubtful):
        stages = Stages(read, sweeper.precisely(swept), solver)
    return model_of(stages, partial(_errors, rows, sweeper.tables, kind, lags) if kind else None)


def solved_again(parts: Sequence[Fit], solver: Any, data: Problem, design: Design) -> Fit:
    """Of the models' rows and any new ones."""
    return model_of(Stages(*_added_up(data, design, parts), solver))


def _added_up(data: Problem, design: Design, earlier: Sequence[Fit] = ()) -> tuple[Coding, Swept]:
    """In one pass, with the rows of `earlier` models. Several effects take no new rows."""
    structures = [fitted.structure for fitted in earlier if fitted.structure]
    if len(design.absorbed) > 1:
        (structure,) = structures
        return Coding(design, structure.read.tally), structure.swept
    if not design.absorbed:
        data.earlier = tuple(Total(one.swept.summary, one.read.tally) for one in structures)
        summary, coding = data.summary(precise=True)
        return Coding(design, coding.tally), Swept.of(summary)
    pieces = partial(SweptPieces.of, data.design)
    own = data.add_up(Reducer(pieces, pieces))
    data.reading = replace(own, value=None)
    total = reduce(add, [*(Total(SweptPieces((s.swept,)), s.read.tally) for s in structures), own])
    if total.value is None:
        raise data.no_rows(total.tally)
    return Coding(design, total.tally), total.value.merged()


def _read_again(data: Problem) -> Panel:
    first, panel = data.reading, Panel.read(data)
    if data.reading.tally.rows != first.tally.rows:
        raise changed(data.source.name)
    data.reading = first
    return panel


def model_of(stages: Stages, errors: Callable[[list[Stage]], list[Fit]] | None = None) -> Fit:
    firsts = stages.solved.first_stages
    every = [stages.solved.model, *firsts.values()]
    fitted, *others = errors(every) if errors else [stage.fitted for stage in every]
    if firsts:
        fitted = with_first_stages(fitted, dict(zip(firsts, others, strict=True)), stages.solved)
    return fitted


def with_many_way_errors(fitted: Fit, data: Problem) -> Fit:
    """For a plain model."""
    system = fitted.system()
    columns = Mixtures.of(system.summary, system.columns[int(system.intercept) :])
    stage = Stage(fitted, Regressed(system.summary, fitted.design, columns))
    return _errors(_read_again(data), (), "cluster", None, [stage])[0]


def _errors(
    panel: Panel, tables: Sequence[Floats], kind: Any, lags: int | None, stages: list[Stage]
) -> list[Fit]:
    source = stages[0].regressed.source
    if set(panel.keys) != set(source.keys):
        raise changed("The data")
    design, shift = stages[0].fitted.design, panel.shift if tables else source.shifts
    read = structure.read.design if (structure := stages[0].fitted.structure) else design
    lone = lone_terms(stages[0].fitted, read, panel) if kind != "hac" else []
    panel, equations = replace(panel, keys=source.keys, shift=shift), []
    for fitted, regressed in stages:
        residual, position = (np.roll(own, -1, axis=0) for own in regressed.on_rows())
        cholesky = regressed.cholesky if fitted.structure else fitted.factorise()
        equations.append(Equation(fitted, cholesky, residual, position))
    fitted, *others = with_panel_errors(equations, panel, tables, kind, lags)
    said = about_lone(lone, bool(design.clusters))
    return [replace(fitted, warnings=(*fitted.warnings, *said)), *others]

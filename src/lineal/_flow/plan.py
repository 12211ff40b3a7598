"""A fit's shape, and the plan for it."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from lineal._design.coding import terms_so_far
from lineal._design.tally import Tally
from lineal._errors import OptionError
from lineal._flow.prepare import prepare_targets
from lineal._machine import usable_cores, usable_memory
from lineal._problem.problem import Problem
from lineal._solvers.planner import choose
from lineal._solvers.registry import SOLVERS
from lineal._solvers.solver import Shape, Solver
from lineal._solvers.work import Work, measured
from lineal._spec.spec import FitOptions

# What a pipe is taken to hold, and how far a plan reads to count levels.
_ASSUMED_ROWS = 1_000_000
# Reading a byte of a file costs about this many scattered values.
_FILE_BYTE = 1.0


@dataclass(frozen=True)
class Plan:
    """The solver that `fit` would use, and what each one would cost on this machine."""

    solver: str
    reason: str
    rows: int
    terms: int
    memory: float | None
    estimates: dict[str, dict[str, Any]]
    notes: list[str]


def shape_of(data: Problem, options: FitOptions) -> Shape:
    """Before any level is known, so `terms` is a lower bound."""
    source, design = data.source, data.design
    is_sparse = source.is_sparse and bool(design.whole_width)
    dense = 0 if is_sparse else design.whole_width or len(design.dense_terms)
    is_file = source.size is not None and source.size != source.rows
    return options.shape._replace(
        rows=source.rows or _ASSUMED_ROWS,
        terms=design.width,
        dense=dense,
        entries=source.row_entries if is_sparse else len(design.coded_terms),
        is_coded=bool(design.coded_terms),
        is_table=source.matrix_width is None or bool(design.coded_terms),
        reading=Work(scattered=_FILE_BYTE * (source.size or 0) * is_file),
        is_precise=options.shape.is_precise or not source.repeatable,
        is_distributed=source.is_distributed,
    )


def plan_fit(
    data: Any, target: Any, sizes: tuple[Any, Any, Any], memory: float | None, options: FitOptions
) -> Plan:
    """For data, or else for `sizes`: rows, terms and nonzeros."""
    if data is None:
        if not (target is None and options.features is None and options.formula is None):
            raise OptionError("A target, features or a formula need data. A shape has only terms.")
        return _plan_for_shape(*sizes, options, memory)
    if any(size is not None for size in sizes):
        raise OptionError("A plan is for data or for rows and terms, not for both.")
    return _plan_for_data(data, target, options, memory)


def _plan_for_data(data: Any, target: Any, options: FitOptions, memory: float | None) -> Plan:
    rows, _ = prepare_targets(
        data,
        target,
        replace(options, missing=options.missing.replace("error", "drop"), progress=False),
    )
    shape, source, design, notes = shape_of(rows, options), rows.source, rows.design, []
    if source.rows is None:
        notes.append(f"The rows cannot be counted in advance. This assumes {_ASSUMED_ROWS:,}.")
    if design.categories:
        tally = Tally()
        for more in rows.mapped(lambda piece: piece.tally(piece.usable()[0])):
            tally += more
            if tally.rows >= _ASSUMED_ROWS:
                notes.append(f"Levels were counted in the first {tally.rows:,} rows.")
                break
        shape = shape._replace(terms=terms_so_far(design, tally))
    if not (structure := design.structure_name):
        return _plan(shape, options, memory, notes)
    notes.append(f"Only the exact solver takes {structure}, whose own cost is not counted here.")
    plan = _plan(shape, replace(options, solver="exact"), memory, notes)
    return replace(
        plan, reason=f"{structure} need it", estimates={"exact": plan.estimates["exact"]}
    )


def _plan_for_shape(
    rows: Any, terms: Any, nonzeros: Any, options: FitOptions, memory: float | None
) -> Plan:
    if rows is None or terms is None:
        raise OptionError("A plan needs data, or both rows and terms.")
    rows, terms = _count("rows", rows), _count("terms", terms)
    shape = options.shape._replace(rows=rows, terms=terms, dense=terms)
    if nonzeros is not None:
        if _count("nonzeros", nonzeros) > rows * terms:
            raise OptionError("nonzeros is more than rows times terms.")
        shape = shape._replace(dense=0, entries=nonzeros / rows)
    return _plan(shape, options, memory, [])


def _count(name: str, value: Any) -> int:
    if not isinstance(value, Real) or not 1 <= float(value) < 1e30:
        raise OptionError(f"{name} must be a number from 1 up, not {value!r}.")
    return int(float(value))


def _plan(shape: Shape, options: FitOptions, memory: float | None, notes: list[str]) -> Plan:
    budget = usable_memory() if memory is None else _count("memory", memory)
    objective = options.objective
    solver, reason = choose(options.solver, objective, shape, budget)
    # Each name is costed, even where its solver would refuse the options.
    costed = {one.name: one for one in SOLVERS if one.takes_kinks != objective.is_smooth}
    costed |= {able.name: able for able in SOLVERS[::-1] if not able.refuses(objective, shape)}
    costs = {name: listed.cost(objective, shape) for name, listed in costed.items()}
    rates = measured(min(_count("threads", options.threads or usable_cores()), usable_cores()))
    estimates = {
        name: {
            "complexity": cost.complexity,
            "operations": float(cost.operations),
            "memory": float(cost.memory),
            "fits": cost.memory <= budget,
            "seconds": cost.work.seconds(rates),
            "passes": cost.passes,
            "seconds_per_pass": (cost.each_pass or cost.work).seconds(rates),
        }
        for name, cost in costs.items()
    }
    known = budget if math.isfinite(budget) else None
    return Plan(solver.name, reason, int(shape.rows), shape.terms, known, estimates, notes)


def planned(data: Problem, options: FitOptions) -> Solver:
    return choose(
        options.solver, options.objective, shape_of(data, options), usable_memory()
    ).solver

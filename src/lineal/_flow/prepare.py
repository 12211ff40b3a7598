"""From data and options to designed rows."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lineal._design.choose import Chooser
from lineal._design.design import WHOLE_MATRIX_TERM, Design, Term, number_factor
from lineal._design.formula import Formula
from lineal._design.impute import with_fills
from lineal._errors import InputError, OptionError, pointing_to_peek
from lineal._problem.problem import Problem
from lineal._rows.fills import fills_by_fold, pooled_fills
from lineal._rows.folds import FOLD, Folded
from lineal._rows.inputs import (
    WEIGHTS_VECTOR,
    Inputs,
    Named,
    NewData,
    listed_groupings,
    listed_targets,
    open_for,
    open_inputs,
)
from lineal._rows.learn import has_unknowns, learned
from lineal._rows.ordered import in_order
from lineal._rows.rows import Rows, engine_for
from lineal._solvers.sgd import SGD
from lineal._sources.attached import WithTargets
from lineal._sources.batch import WHOLE_MATRIX, Field, Numbers
from lineal._sources.memory.arrays import Matrix, matrix_names
from lineal._sources.names import CommaSeparated, spellings
from lineal._sources.source import Expected, Source
from lineal._spec.spec import FitOptions
from lineal._text import quote

# Beyond this, handling a matrix's columns one by one would take longer than fitting them.
_NAMED_COLUMNS = 2000
_MOST_WAYS = 3


class Remarks(NamedTuple):
    """What a user should know of how the columns were chosen."""

    notes: Sequence[str] = ()
    left_out: Sequence[str] = ()
    unfollowed: Mapping[Field, Sequence[str]] = {}
    # The column of the option `on`.
    order: Field | None = None


def prepare_targets(data: Any, target: Any, options: FitOptions) -> tuple[Problem, Remarks]:
    """`target` is one or several."""
    if type(target) is np.ndarray and target.ndim == 1:
        return prepare(data, [target], options)
    is_matrix = type(target) is np.ndarray and target.ndim == 2 and target.shape[1] > 1
    if is_matrix and options.takes_all_columns and _are_arrays(data, target[:, 0], options.weights):
        names = tuple(f"y{at}" for at in range(target.shape[1]))
        return on_arrays(Matrix(data), names, target, options.weights, options), Remarks()
    return prepare(data, listed_targets(target), options)


def prepare_one(
    data: Any, target: Any, options: FitOptions, action: str
) -> tuple[Problem, Remarks]:
    rows, remarks = prepare_targets(data, target, options)
    if rows.design.targets[1:]:
        raise OptionError(f"More than one target does not go with {action}.")
    return rows, remarks


def prepare(data: Any, targets: Sequence[Any], options: FitOptions) -> tuple[Problem, Remarks]:
    """A target is a column's name or a vector. A lone None leaves it to a formula or to pairs."""
    if options.takes_all_columns and _are_arrays(data, targets[0], options.weights):
        return on_arrays(
            Matrix(data), ("y",), targets[0][:, None], options.weights, options
        ), Remarks()
    _require_no_misplaced_formula(data, targets[0], options.formula)
    formula = None if options.formula is None else Formula.parse(options.formula)
    if formula and (targets[0] is not None or options.features is not None):
        raise OptionError("A formula names the target and the features, so give it alone.")
    features, categorical = _listed(options.features), _listed(options.categorical)
    mentioned = formula.names if formula else spellings(map(str, features + categorical))
    effects = listed_groupings(options.absorb, data)
    parts = formula.parts if formula else None
    if effects or (parts and parts.absorbed):
        options.require_fit_for("absorbed effects")
    if parts and parts.instruments:
        options.require_fit_for("instruments")
    groups = listed_groupings(options.cluster, data)
    if options.has_folds:
        folds = {"(groups)": options.cv_by, "(order)": options.cv_order}
        groups = [
            one if isinstance(one, str) else Named(name, one)
            for name, one in folds.items()
            if one is not None
        ]
    by = enumerate(listed_groupings(options.by, data), start=1)
    roles = {"group" + f" {at}" * (at > 1): one for at, one in by} | {"time": options.on}
    last = [
        one if isinstance(one, str) else Named(name, one)
        for name, one in roles.items()
        if one is not None
    ]
    groups += last
    given = (*effects, *groups, *(one for one in targets if isinstance(one, CommaSeparated)))
    named = spellings(name for name in given if isinstance(name, str))
    expected = Expected([*mentioned, *(part for name in named for part in name.split("^"))])
    inputs = open_inputs(
        data, expected, targets, options.weights, [*effects, *groups], options.client
    )
    try:
        return _designed(data, inputs, formula, options, len(effects), len(last))
    except InputError as error:
        raise pointing_to_peek(error) if inputs.source.files else error from None


def _require_no_misplaced_formula(data: Any, target: Any, formula: str | None) -> None:
    """A file's name may hold a tilde too."""
    if isinstance(data, str) and re.search(r"[\w)`]\s*~", data) and not Path(data).exists():
        is_path = re.search(r"\.(csv|parquet|txt|tsv|xlsx|gz)$|[/\\]\w+~\d|://", data)
        if not (is_path or formula):
            raise OptionError(
                f"The data comes first. Write lineal.fit(data, formula={quote(data)})."
            )


def on_arrays(
    matrix: Matrix,
    names: tuple[str, ...],
    targets: Numbers,
    weights: Numbers | None,
    options: FitOptions,
) -> Problem:
    """What `prepare` would make of them, without a step for each column."""
    source = WithTargets(
        matrix, names, targets, {} if weights is None else {WEIGHTS_VECTOR: weights}
    )
    width = matrix.matrix_width or 0
    own = () if matrix.names == matrix_names(width) else tuple(matrix.names)
    is_named = bool(own) or not (matrix.is_sparse or width > _NAMED_COLUMNS)
    design = _matrix_design(
        names,
        bool(options.intercept),
        None if weights is None else Field(WEIGHTS_VECTOR, "number"),
        options.weight_kind,
        matrix_width=width,
        missing=options.missing,
        deferred=own if is_named else None,
    )
    return Problem(source, design, engine_for(source, "Fitting", options.threads, options.progress))


# Fits of matrices come in loops, so their designs are kept with what they have worked out.
@lru_cache(maxsize=8)
def _matrix_design(targets: tuple[str, ...], *roles: Any, **settings: Any) -> Design:
    return Design(tuple(map(number_factor, targets)), (WHOLE_MATRIX_TERM,), *roles, **settings)


def _are_arrays(data: Any, target: Any, weights: Any) -> bool:
    """Whether they are plain arrays of numbers, with nothing to convert or refuse."""
    if (
        type(data) is not np.ndarray
        or data.ndim != 2
        or not data.size
        or data.dtype.kind not in "fiu"
    ):
        return False
    return all(
        type(vector) is np.ndarray and vector.shape == data.shape[:1] and vector.dtype.kind in "fiu"
        for vector in ([target] if weights is None else [target, weights])
    )


def _designed(
    data: Any,
    inputs: Inputs,
    formula: Formula | None,
    options: FitOptions,
    effect_count: int,
    last: int,
) -> tuple[Problem, Remarks]:
    """The inputs' groups begin with that many absorbed effects. The `last` are `by` and `on`."""
    source, has_folds = inputs.source, options.has_folds
    features, categorical = _listed(options.features), _listed(options.categorical)
    if (is_imputed := options.missing == "impute") and source.is_sparse:
        raise OptionError("--missing impute does not go with a sparse matrix.")
    if source.rows == 0:
        raise InputError(f"{source.name} has no rows.")
    chooser = Chooser(source, _names(categorical, source), options.level_order == "declared")
    if options.client is not None and not source.is_distributed:
        chooser.notes.append(
            f"{source.name} was fitted in this process, not on the cluster: its workers read only "
            "Dask collections, and files that hold the target too."
        )
    weights = None
    if inputs.weights is not None:
        weights = chooser.number(inputs.weights, "weight column").field
    absorbed = chooser.effects(inputs.groups[:effect_count])
    edge = len(inputs.groups) - last
    order = (
        ()
        if options.on is None
        else (chooser.number(inputs.groups[-1], "order of the rows").field,)
    )
    by = chooser.groupings(inputs.groups[edge : edge + last - len(order)])
    if is_ordered := options.cv_order is not None:
        groups: tuple[Field, ...] = (chooser.number(inputs.groups[-1], "order of the folds").field,)
    else:
        groups = chooser.groupings(inputs.groups[effect_count:edge])
    if len(groups) > _MOST_WAYS:
        raise OptionError(f"--cluster takes up to {_MOST_WAYS} columns, not {len(groups)}.")
    ids = (factor.field for term in absorbed for factor in term)
    roles = [column.name for column in (weights, *groups, *ids, *by, *order) if column]
    intercept, stages = bool(options.intercept), (0, 0)
    offsets: Term = ()
    if formula:
        bound = formula.bind(chooser, [*roles, *inputs.origins])
        responses, terms, offsets = list(bound.targets), bound.terms, bound.offsets
        intercept, absorbed = intercept and bound.intercept, [*bound.absorbed, *absorbed]
        stages = bound.instrumented, bound.instruments
    elif not inputs.targets:
        raise OptionError("No target was given: name a column, pass a vector, or give a formula.")
    else:
        responses = chooser.targets(inputs.targets)
        taken, width = (
            [*(response.name for response in responses), *roles],
            source.matrix_width or 0,
        )
        is_all = options.features is None and not categorical
        is_matrix = is_all and width > 0 and len(source.names) == width + len(set(taken))
        if (
            is_matrix
            and not (absorbed or is_imputed or options.by is not None)
            and _is_read_whole(source, options)
        ):
            terms = (WHOLE_MATRIX_TERM,)
        elif is_matrix and isinstance(data, np.ndarray | Source):
            terms = tuple((number_factor(name),) for name in source.names[:width])
        else:
            named = None if options.features is None else _names(features, source)
            terms = chooser.terms(named, [*taken, *inputs.origins], len(responses))
    for name, count in Counter(response.name for response in responses).items():
        if count > 1:
            raise OptionError(f"{quote(name)} is given twice as a target.")
    if not terms and not intercept and not absorbed:
        raise OptionError("The model has no features and no intercept.")
    if has_folds and not groups:
        source, groups = Folded(source, int(options.folds), int(options.seed)), (FOLD,)
    design = Design(
        tuple(responses),
        terms,
        intercept and not absorbed,
        weights,
        options.weight_kind,
        clusters=() if has_folds else groups,
        matrix_width=source.matrix_width,
        folds=groups[0] if has_folds else None,
        missing=options.missing,
        offsets=offsets,
        absorbed=tuple({frozenset(term): term for term in absorbed}.values()),
        instrumented=stages[0],
        instruments=stages[1],
        by=by,
    )
    if source.files:
        design = replace(design, read_options=source.read_options(design.fields))
    chooser.note_unused_categories(design)
    if options.by is not None and formula is not None and has_unknowns(design):
        chooser.notes.append("The formula's centres and knots are found on all the rows together.")
    if len(responses) > 1 and options.validation is not None:
        raise OptionError("--validation does not go with several targets.")
    engine = engine_for(source, "Fitting", options.threads, options.progress)
    if formula is not None and has_unknowns(design) and source.repeatable:
        design = learned(design, source, engine)
    must_learn = formula is not None and has_unknowns(design)
    is_needed = must_learn or is_imputed or is_ordered or bool(options.robust_kind and not absorbed)
    is_slow = (source.is_text or not source.repeatable) and not source.is_distributed
    if is_slow and (is_needed or options.keeps_rows):
        from lineal._sources.spooled import Spooled

        source = Spooled(source, [*design.fields, *order], is_needed)
    design = learned(design, source, engine, order) if must_learn else design
    if is_ordered:
        source, design = in_order(source, design, engine, int(options.folds))
    data = Problem(
        source, design, engine, held_out=_held_out(design, options), seed=int(options.seed)
    )
    data.fold_count = int(options.folds) * (design.folds == FOLD)
    remarks = Remarks(chooser.notes, chooser.left_out, chooser.unfollowed, *order)
    return data if responses[1:] else filled(data), remarks


def filled(data: Problem) -> Problem:
    """With the means that it is to impute, if any."""
    if data.design.missing == "impute":
        data.fold_fills = by_fold = fills_by_fold(Rows(data.source, data.design, data.engine))
        data.design = with_fills(data.design, pooled_fills(data.design, list(by_fold.values())))
    return data


def _held_out(design: Design, options: FitOptions) -> float | Problem | None:
    given = options.validation
    if isinstance(given, Real) and not 0 < float(given) < 1:
        raise OptionError(f"A validation fraction is between 0 and 1, not {given!r}.")
    if given is None or isinstance(given, Real):
        return None if given is None else float(given)
    is_pair = isinstance(given, tuple | list) and len(given) == 2 and np.ndim(given[1]) == 1
    new = NewData(*given) if is_pair else NewData(given)
    data = open_for(design, {}, replace(new, threads=options.threads, progress=False), "")
    data.source.name = "The validation X" if data.source.name == "X" else data.source.name
    return data


def _listed(columns: Any) -> list[Any]:
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [] if columns is None else [columns]
    return list(columns)


def _names(columns: list[Any], source: Source) -> list[str]:
    """A matrix's columns may be given by position."""
    prefix = "" if source.matrix_width is None else "x"
    return [column if isinstance(column, str) else f"{prefix}{column}" for column in columns]


def _is_read_whole(source: Source, options: FitOptions) -> bool:
    """SGD standardises only the columns that it knows one by one."""
    is_wide = (source.matrix_width or 0) > _NAMED_COLUMNS and getattr(
        options.solver, "name", options.solver
    ) != SGD.name
    return source.is_sparse or (is_wide and source.whole([WHOLE_MATRIX]) is not None)

"""From data and options to a design, and the passes that read it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lineal._data.folds import FOLD, Folded
from lineal._data.passes import Passes
from lineal._design.choose import Chooser
from lineal._design.design import WHOLE_MATRIX_TERM, Design, plain_design
from lineal._design.formula import Formula
from lineal._engines.progress import executor_for
from lineal._errors import InputError, OptionError
from lineal._fit.inputs import open_inputs
from lineal._fit.options import FitOptions
from lineal._sources.batch import WHOLE_MATRIX
from lineal._sources.inputs import Expected
from lineal._sources.names import spellings
from lineal._sources.source import Source

# Beyond this, handling a matrix's columns one by one would take longer than fitting them.
_NAMED_COLUMNS = 2000


def prepare(data: Any, target: Any, options: FitOptions) -> tuple[Passes, Chooser]:
    formula = None if options.formula is None else Formula.parse(options.formula)
    if formula and (target is not None or options.features is not None):
        raise OptionError("A formula names the target and the features, so give it alone.")
    features, categorical = _listed(options.features), _listed(options.categorical)
    mentioned = formula.names if formula else spellings(map(str, features + categorical))
    groups = options.cv_by if options.search else options.cluster
    inputs = open_inputs(data, Expected(mentioned), target, options.weights, groups, options.client)
    source = inputs.source
    if source.rows == 0:
        raise InputError(f"{source.name} has no rows.")
    if options.is_robust and not source.repeatable:
        raise InputError(
            f"{source.name} is a pipe or an iterator, which can be read only once, and "
            f"{options.standard_errors} errors need a second pass. Give a file, a frame or a list."
        )

    chooser = Chooser(source, _names(categorical, source))
    if options.client is not None and not source.is_spread:
        chooser.notes.append(
            f"{source.name} was fitted in this process, not on the cluster: its workers read only "
            "Dask collections, and files that hold the target too."
        )
    weights = cluster = None
    if inputs.weights is not None:
        weights = chooser.number(inputs.weights, "weight column").field
    if inputs.cluster is not None:
        cluster = chooser.factor(inputs.cluster, as_category=True).field
    taken = [column.name for column in (weights, cluster) if column] + list(inputs.origins)
    intercept = True
    if formula:
        response, terms, intercept = formula.bind(chooser, taken)
    elif inputs.target is None:
        raise OptionError("No target was given: name a column, pass a vector, or give a formula.")
    else:
        response = chooser.number(inputs.target, "target")
        named = None if options.features is None else _names(features, source)
        others = {response.name, *(column.name for column in (weights, cluster) if column)}
        if named is None and not categorical and _is_read_whole(source, options, others):
            terms = (WHOLE_MATRIX_TERM,)
        elif named is None and not categorical and _is_all_numbers(source, data, others):
            terms = plain_design(source.matrix_width or 0).terms
        else:
            terms = chooser.terms(named, [response.name, *taken])
    if options.search and not cluster:
        source, cluster = Folded(source, int(options.folds), int(options.seed)), FOLD
    design = Design(
        response,
        terms,
        intercept and bool(options.intercept),
        weights,
        options.weight_kind,
        cluster,
        source.matrix_width,
    )
    chooser.note_unused_categories(design)
    if not design.terms and not design.intercept:
        raise OptionError("The model has no features and no intercept.")
    executor = executor_for(source, "Fitting", options.threads, options.progress)
    return Passes(source, design, executor, refuse_missing=options.missing == "error"), chooser


def _listed(columns: Any) -> list[Any]:
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        return [] if columns is None else [columns]
    return list(columns)


def _names(columns: list[Any], source: Source) -> list[str]:
    """A matrix's columns may be given by position."""
    prefix = "" if source.matrix_width is None else "x"
    return [column if isinstance(column, str) else f"{prefix}{column}" for column in columns]


def _is_all_numbers(source: Source, data: Any, others: set[str]) -> bool:
    """A NumPy matrix, whose columns need no judging."""
    width = source.matrix_width
    return isinstance(data, np.ndarray) and bool(width) and len(source.names) - len(others) == width


def _is_read_whole(source: Source, options: FitOptions, others: set[str]) -> bool:
    """`others` are the columns with another role, which may not lie within the matrix."""
    width = source.matrix_width or 0
    if len(source.names) != width + len(others):
        return False
    is_wide = width > _NAMED_COLUMNS and not options.descent
    return source.is_sparse or (is_wide and source.whole([WHOLE_MATRIX]) is not None)

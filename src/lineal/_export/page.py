"""A model as HTML: a table for a notebook, and a page with its plots."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lineal._export import table
from lineal._export.descent import trial_rows
from lineal._export.prose import sentences
from lineal._fit.survey import Survey, has_leverage, is_of_fitted_rows
from lineal._fitted import Fitted
from lineal._inference.statistics import results
from lineal._output import replacing
from lineal._sources.batch import Field, Level, level_name
from lineal._text import printable, shorten
from lineal._version import __version__

# These keep the page small, whatever the model.
_LISTED_TRIALS, _RECIPE_LENGTH, _LINE_LENGTH = 50, 100_000, 2000


def table_html(fitted: Fitted) -> str:
    parts = _table_parts(fitted, results(fitted))
    return _templates().get_template("table.html").render(parts, warnings=fitted.warnings)


def write_page(
    path: str | os.PathLike[str],
    fitted: Fitted,
    survey: Survey | None,
    recipe: str,
    counts_from_one: bool,
    notes: Sequence[str] = (),
) -> None:
    """`counts_from_one` is for files. Python counts the rows of a frame from 0."""
    from lineal._export.figures import svg_of
    from lineal._export.plots import OF_ROWS, PLOTTED_TERMS, kinds_of

    found, survey = results(fitted), survey and numbered(survey, counts_from_one)
    kinds = [kind for kind in kinds_of(fitted) if survey or kind not in OF_ROWS]
    page = _templates().get_template("page.html")
    text = page.render(
        _table_parts(fitted, found),
        target=fitted.design.target.name,
        sentences=list(sentences(fitted, found, survey)),
        warnings=[*fitted.warnings, *notes, *_news(fitted, survey)],
        plots={kind: svg_of(kind, fitted, survey) for kind in kinds},
        plotted_terms=PLOTTED_TERMS if len(fitted.slopes) > PLOTTED_TERMS else None,
        has_errors=found["se"] != "none",
        has_leverage=has_leverage(fitted),
        notable=survey and survey.notable and _notable_rows(fitted, survey),
        counts_from_one=counts_from_one,
        trials=trial_rows(fitted.trials[:_LISTED_TRIALS]),
        recipe=list(map(printable, shorten(recipe, _RECIPE_LENGTH).split("\n"))),
        version=__version__,
    )
    with replacing(path) as stream:
        stream.write(text.encode())


def numbered(survey: Survey, from_one: bool) -> Survey:
    return replace(survey, notable=tuple(n._replace(row=n.row + from_one) for n in survey.notable))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("lineal._export"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["text"] = lambda text: printable(shorten(text, _LINE_LENGTH))
    return templates


def _table_parts(fitted: Fitted, found: dict[str, Any]) -> dict[str, Any]:
    rows, more = table.coefficient_rows(found)
    footing = [*more, *table.footing(fitted, found)]
    return {"heading": list(table.heading(fitted)), "rows": rows, "footing": footing}


def _news(fitted: Fitted, survey: Survey | None) -> list[str]:
    """On the fitted rows, the fit's own warnings have said it all."""
    if not survey or is_of_fitted_rows(survey, fitted):
        return []
    others = "The rows plotted are not the rows fitted."
    if has_leverage(fitted):
        others += " Leverage and Cook's distance are worked out as if they had been."
    return [others, *survey.warnings]


def _notable_rows(fitted: Fitted, survey: Survey) -> list[list[str]]:
    measures = ["leverage", "Cook's distance"] if has_leverage(fitted) else []
    names = [shorten(column.name, 40) for column in survey.notable[0].cells]
    rows = [["row", *names, "actual", "predicted", *measures]]
    for found in survey.notable:
        cells = [_cell(column, value) for column, value in found.cells.items()]
        values = [found.actual, found.predicted]
        rest = [table.number(value, 3) for value in (found.leverage, found.influence)]
        rows.append([f"{found.row:,}", *cells, *map(table.number, values), *rest[: len(measures)]])
    return rows


def _cell(column: Field, value: Level) -> str:
    if column.kind == "date" and -719_000 < float(value) < 2_900_000:
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(float(value) * 86_400))
        return str(moment).removesuffix(" 00:00:00")
    is_number = column.kind in ("number", "date")
    return table.number(float(value)) if is_number else shorten(level_name(value), 40)

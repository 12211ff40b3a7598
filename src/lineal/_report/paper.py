"""Several models side by side, as papers show them."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import TypeAlias

from lineal._errors import OptionError
from lineal._fitted import INTERCEPT_NAME, Fit
from lineal._inference.records import Coefficient
from lineal._inference.statistics import coefficient_records, errors_name, stats_of
from lineal._inference.terms import joint_names, spans_of, spellings_of, unknown
from lineal._report.table import number
from lineal._table import Table, table_of_rows

_Names: TypeAlias = str | Iterable[str] | None
_STARS = (0.1, 0.05, 0.01)


def side_by_side(
    models: Mapping[str, Fit], stars: bool, keep: _Names, drop: _Names, rename: Mapping[str, str]
) -> Table:
    fits = list(models.values())
    stats = list(map(stats_of, fits))
    rows_of = dict(zip(fits, joint_names(fits), strict=True))
    by_term = [dict(zip(rows_of[one], coefficient_records(one), strict=True)) for one in fits]
    names = list(dict.fromkeys(chain(*by_term)))
    names.sort(key=lambda name: name == INTERCEPT_NAME)
    gone = set(_coefficients(rows_of, names, drop))
    chosen = names if keep is None else _coefficients(rows_of, names, keep)
    for name in rename.keys() - names:
        raise unknown("coefficient", name, names)
    rows = []
    for name in (name for name in chosen if name not in gone):
        estimates, errors = zip(*(_cells(one.get(name), stars) for one in by_term), strict=True)
        rows += [[rename.get(name, name), *estimates], *[["", *errors]] * any(errors)]
    if any(one.att is not None for one in stats):
        means = ({"estimate": s.att, "stderr": s.att_stderr, "p": s.att_p} for s in stats)
        cells = (
            _cells(Coefficient(m) if m["estimate"] is not None else None, stars) for m in means
        )
        estimates, errors = zip(*cells, strict=True)
        rows += [["Average effect", *estimates], ["", *errors]]
    body = len(rows)
    if len({fitted.design.target.name for fitted in fits}) > 1:
        rows.append(["Target", *(fitted.design.target.name for fitted in fits)])
    rows.append(["n", *(f"{one.n:,.15g}" for one in stats)])
    shares = ("" if one.r2 is None else f"{one.r2:.3f}" for one in stats)
    kinds = ("" if fitted.design.has_constant else " (uncentred)" for fitted in fits)
    rows.append(["R²", *map(str.__add__, shares, kinds)])
    if any(within := [one.within_r2 for one in stats]):
        rows.append(["Within R²", *("" if r2 is None else f"{r2:.3f}" for r2 in within)])
    rows.append(["Std. errors", *map(errors_name, fits)])
    absorbed = [one.absorbed or {} for one in stats]
    strengths = [one.first_stage_f or {} for one in stats]
    for name in dict.fromkeys(chain(*absorbed)):
        rows.append([f"Absorbed: {name}", *("yes" if name in one else "no" for one in absorbed)])
    for name in dict.fromkeys(chain(*strengths)):
        shown = (number(one[name], 4) if name in one else "" for one in strengths)
        rows.append([f"First-stage F: {rename.get(name, name)}", *shown])
    for key in ("ridge", "lasso"):
        if any(one[key] for one in stats):
            rows.append([key.title(), *(f"{one[key]:g}" for one in stats)])
    if any(fitted.objective.bounds for fitted in fits):
        rows.append(["Bounds", *("yes" if fitted.objective.bounds else "no" for fitted in fits)])
    if "term" in models:
        raise OptionError('The first column is named "term", so give the model another name.')
    legend = ", ".join(f"{'*' * count} p < {p:g}" for count, p in enumerate(_STARS, start=1))
    table = table_of_rows(["term", *models], rows)
    return table._for_paper(body, f"Standard errors in brackets.{f' {legend}' * stars}")


def _cells(entry: Coefficient | None, stars: bool) -> tuple[str, str]:
    if entry is None or entry.estimate is None:
        return "aliased" if entry else "", ""
    marks = sum(entry.p < p for p in _STARS) if stars and entry.p is not None else 0
    error = "" if entry.stderr is None else f"({_figure(entry.stderr)})"
    return _figure(entry.estimate) + "*" * marks, error


def _figure(value: float) -> str:
    """Write a number with three decimals, or as many as three significant digits take."""
    if 0.1 <= abs(value) < 1e8:
        return f"{value:.{3 if abs(value) < 1000 else 1}f}"
    return f"{value:#.3g}" if value else number(value)


def _coefficients(
    models: Mapping[Fit, list[str]], names: list[str], selection: _Names
) -> list[str]:
    """Return the coefficients that are selected, each by its name or by its term."""
    known = {name: [name] for name in names}
    for fitted, rows in models.items():
        for spelling, span in spellings_of(spans_of(fitted)).items():
            # Another model's row of that name is not this model's column.
            if spelling not in names or len(span.positions) != 1 or span.term[0].is_category:
                known.setdefault(spelling, []).extend(rows[at] for at in span.positions)
    selection = () if selection is None else selection
    listed = [selection] if isinstance(selection, str) else list(selection)
    for name in listed:
        if name not in known:
            raise unknown("coefficient or term", name, names)
    return list(dict.fromkeys(chain.from_iterable(known[name] for name in listed)))

"""The plots of a model, each drawn on Matplotlib axes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len
from scipy.special import ndtri

from lineal._fitted import Fit
from lineal._inference.path import has_path, slopes_along
from lineal._prediction.curves import FEW_VALUES, Curves
from lineal._report.bins import Grid
from lineal._report.effect_sizes import largest_effects, spreads_of
from lineal._report.levels import ByLevel
from lineal._report.survey import Plotted, Survey, has_leverage
from lineal._sources.batch import CATEGORY_KINDS, level_name
from lineal._text import printable, shorten

PLOTTED_TERMS, _PATH_LINES = 30, 100
INK, _ACCENT, GUIDE = "#1f5fa8", "#c8500a", "#777777"
LINES = (INK, _ACCENT, "#2a8a4a", "#7b4ea8", "#b0306a", "#8a6d1a", "#1a8a9a", GUIDE)
# The lightest shade is a single row, which must still be seen.
_SHADES = LinearSegmentedColormap.from_list("rows", ["#8db8e3", INK, "#071c38"])
_LABEL_CELLS, _QUANTILES, _TAIL = 44, 300, 25


def label(text: str) -> str:
    """The user's text, short enough for a plot even where each character is twice as wide."""
    text = printable(text)
    return shorten(text, _LABEL_CELLS * len(text) // max(cell_len(text), len(text), 1))


def coefficients(axes: Any, fitted: Fit) -> None:
    effects = largest_effects(fitted, PLOTTED_TERMS)
    axes.figure.set_figheight(0.9 + 0.34 * max(len(effects), 2))
    rows = np.arange(len(effects))
    axes.axvline(0, color=GUIDE, linewidth=0.8)
    axes.hlines(rows, 0, 1, "#dddddd", linewidth=0.6, transform=axes.get_yaxis_transform())
    axes.hlines(rows, [e.low for e in effects], [e.high for e in effects], INK, linewidth=2)
    axes.plot([effect.size for effect in effects], rows, "o", color=INK, markersize=4)
    # Above their lines, since a browser's fonts may be wider than the room left beside them.
    for row, effect in enumerate(effects):
        text = axes.text(0, row - 0.24, label(effect.term), transform=axes.get_yaxis_transform())
        text.set(in_layout=False, bbox={"facecolor": "white", "linewidth": 0, "pad": 0})
    axes.set(ylim=(len(effects) - 0.6, -0.8), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.set_xlabel(f"Change in {label(fitted.design.target.name)}")


def loss(axes: Any, fitted: Fit) -> None:
    epochs, training, validation = np.array(fitted.evidence.history, float).reshape(-1, 3).T
    style = "o-" if len(epochs) < 40 else "-"
    axes.plot(epochs, training, style, color=INK, markersize=3, label="training")
    if np.isfinite(validation).any():
        axes.plot(epochs, validation, style, color=_ACCENT, markersize=3, label="validation")
        axes.legend(frameon=False)
    _log_if_spread(axes, training)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set(xlabel=fitted.solver.step, ylabel="Loss")


def cv(axes: Any, fitted: Fit) -> None:
    assert fitted.curve
    ridge, mse, stderr = map(
        np.array, (fitted.curve.strengths, fitted.curve.mse, fitted.curve.stderr)
    )
    axes.fill_between(ridge, mse - stderr, mse + stderr, color=INK, alpha=0.2, linewidth=0)
    axes.plot(ridge, mse, "o-" if len(ridge) < 20 else "-", color=INK, markersize=3)
    axes.axvline(fitted.curve.best, color=_ACCENT, linestyle="--", linewidth=1)
    axes.set(xscale="log", xlabel=_searched(fitted), ylabel="Held-out mean squared error")


def path(axes: Any, fitted: Fit) -> None:
    curve, names, slopes = slopes_along(fitted)
    spreads = dict(
        zip((column.name for column in fitted.columns), spreads_of(fitted)[0], strict=True)
    )
    sizes = slopes * [spreads[name] for name in names]
    ranked = np.argsort(-np.abs(sizes).max(axis=0), kind="stable")[:_PATH_LINES]
    for rank, at in reversed(list(enumerate(ranked))):
        is_named = rank < len(LINES) - 1
        style = (
            {"color": LINES[rank], "label": f" {shorten(label(names[at]), 24)}"}
            if is_named
            else {"color": "#cccccc"}
        )
        axes.plot(curve.strengths, sizes[:, at], linewidth=1.2, **style)
    axes.axvline(curve.best, color=GUIDE, linestyle="--", linewidth=1)
    if len(ranked):
        axes.legend(frameon=False, fontsize="small", reverse=True)
    axes.set(xscale="log", xlabel=_searched(fitted), ylabel="Slope times its standard deviation")


def _searched(fitted: Fit) -> str:
    return "Lasso" if fitted.curve and fitted.curve.lasso else "Ridge"


def tuning(axes: Any, fitted: Fit) -> None:
    trials = fitted.provenance.trials
    rates, batches = (
        sorted({trial[key] for trial in trials}, key=lambda value: (isinstance(value, str), value))
        for key in ("learning_rate", "batch_size")
    )
    losses = np.full((len(rates), len(batches)), np.inf)
    for trial in reversed(trials):
        if not trial["diverged"]:
            cell = rates.index(trial["learning_rate"]), batches.index(trial["batch_size"])
            losses[cell] = trial["validation_loss"]
    ranks = np.searchsorted(np.sort(losses, axis=None), losses)
    axes.pcolormesh(np.ma.masked_where(np.isinf(losses), -ranks), cmap=_SHADES, alpha=0.35)
    for (row, column), value in np.ndenumerate(losses):
        text = "diverged" if np.isinf(value) else f"{value:.{5 if len(batches) < 5 else 3}g}"
        weight = "normal" if ranks[row, column] else "bold"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", weight=weight)
    for axis, values in ((axes.xaxis, batches), (axes.yaxis, rates)):
        names = [value if isinstance(value, str) else f"{value:g}" for value in values]
        axis.set_ticks(np.arange(len(values)) + 0.5, names)
    axes.set(xlabel="Batch size", ylabel="Learning rate")


def predicted(axes: Any, fitted: Fit, survey: Survey) -> None:
    grid = _plotted(survey).actual
    _density(axes, grid)
    axes.plot(*[[grid.y.low, grid.y.high]] * 2, color=_ACCENT, linewidth=1)
    axes.set(xlabel=f"Actual {label(fitted.design.target.name)}", ylabel="Predicted")


def residuals(axes: Any, fitted: Fit, survey: Survey) -> None:
    grid = _plotted(survey).residual
    _density(axes, grid)
    axes.axhline(0, color=GUIDE, linewidth=0.8)
    # The mean residual in each eighth of the rows, or so.
    rows = grid.counts.sum(axis=1)
    bands = (8 * (rows.cumsum() - rows / 2) / rows.sum()).astype(int)
    totals, across, up = (np.bincount(bands, sums) for sums in (rows, *grid.sums))
    filled = totals >= 5
    axes.plot(across[filled] / totals[filled], up[filled] / totals[filled], color=_ACCENT)
    axes.set(xlabel=f"Fit {label(fitted.design.target.name)}", ylabel="Residual")


def qq(axes: Any, fitted: Fit, survey: Survey) -> None:
    quantiles = _plotted(survey).quantiles
    if count := quantiles.counts.sum():
        tail = np.arange(min(_TAIL, count / 2)) + 0.5
        # Steps that are even on the log-odds scale thin out the middle, where points overlap.
        odds = np.geomspace(1 / (2 * count), 2 * count, _QUANTILES * 4)
        ranks = np.unique([*tail, *(count - tail), *(np.floor(count * odds / (1 + odds)) + 0.5)])
        ranks = ranks[(ranks > 0) & (ranks < count)]
        axes.plot(ndtri(ranks / count), quantiles.at(ranks), "o", color=INK, markersize=2.5)
        low, high = quantiles.at(count * np.array([0.25, 0.75]))
        slope = (high - low) / (2 * ndtri(0.75))
        axes.axline((0, (low + high) / 2), slope=slope, color=_ACCENT, linewidth=1)
    name = "Standardised residual" if has_leverage(fitted) else "Residual"
    axes.set(xlabel="Normal quantile", ylabel=name)


def influence(axes: Any, fitted: Fit, survey: Survey) -> None:
    names = [f"{found.row:,}" for found in survey.notable]
    axes.barh(names, [found.influence for found in survey.notable], 0.6, color=INK)
    axes.invert_yaxis()
    axes.set(xlabel="Cook's distance" if has_leverage(fitted) else "Size of residual", ylabel="Row")


def effect(axes: Any, fitted: Fit, curves: Curves) -> None:
    column, points, by, lines, values = curves
    is_coded = column.kind in CATEGORY_KINDS
    across = np.arange(len(points)) if is_coded else np.array(points)
    if column.kind == "date":
        across = (across * 86_400).astype("datetime64[s]")
    is_discrete = is_coded or (len(points) <= FEW_VALUES and column.kind != "date")
    for at, (line, middle, low, high) in enumerate(zip(lines, *values, strict=True)):
        colour = LINES[at]
        name = f"{line:.4g}" if isinstance(line, float) else label(level_name(line))
        if is_discrete:
            places = across + (at - (len(lines) - 1) / 2) * 0.3 / len(lines) * max(
                np.ptp(across[:2]), 1e-9
            )
            axes.vlines(places, low, high, colour, linewidth=2)
            axes.plot(places, middle, "o", color=colour, markersize=4, label=f" {name}")
        else:
            axes.fill_between(across, low, high, color=colour, alpha=0.2, linewidth=0)
            axes.plot(across, middle, color=colour, label=f" {name}")
    if is_discrete:
        names = [shorten(label(level_name(point)), 16) for point in points]
        axes.set_xticks(across, names, rotation=90 * (len(names) * max(map(len, names)) > 40))
        axes.margins(x=0.5 / len(points))
    elif column.kind == "date":
        dates = ConciseDateFormatter(axes.xaxis.get_major_locator())  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(dates)
    if by:
        axes.legend(title=label(by.name), frameon=False)
    axes.set(xlabel=label(column.name), ylabel=f"Predicted {label(fitted.design.target.name)}")


def levels(axes: Any, fitted: Fit, found: ByLevel) -> None:
    name, points, (middle, low, high) = found
    is_numeric = not any(isinstance(point, str | bool) for point in points)
    across = np.array(points) if is_numeric else np.arange(len(points))
    axes.axhline(0, color=GUIDE, linewidth=0.8)
    axes.vlines(across, low, high, INK, linewidth=2)
    axes.plot(across, middle, "o", color=INK, markersize=4)
    if is_numeric:
        axes.xaxis.set_major_locator(MaxNLocator(10, integer=True))
    else:
        axes.set_xticks(across, [shorten(label(level_name(p)), 16) for p in points], rotation=90)
    axes.set(xlabel=label(name), ylabel=f"Change in {label(fitted.design.target.name)}")


OF_MODEL: dict[str, Callable[..., None]] = {
    f.__name__: f for f in (coefficients, loss, cv, path, tuning)
}
OF_ROWS: dict[str, Callable[..., None]] = {
    f.__name__: f for f in (predicted, residuals, qq, influence)
}


def kinds_of(fitted: Fit) -> list[str]:
    has = {"coefficients": fitted.slopes.size, "loss": bool(fitted.evidence.history)}
    has |= {
        "cv": bool(fitted.curve),
        "path": has_path(fitted),
        "tuning": bool(fitted.provenance.trials),
    }
    return [*(kind for kind in OF_MODEL if has[kind]), *OF_ROWS]


def _plotted(survey: Survey) -> Plotted:
    assert survey.plotted
    return survey.plotted


def _density(axes: Any, grid: Grid) -> None:
    if grid.points is not None:
        axes.plot(*grid.points, "o", color=INK, markersize=3, alpha=0.5, markeredgewidth=0)
        return
    width, height = (np.flatnonzero(grid.counts.any(axis=axis))[-1] + 1 for axis in (1, 0))
    image = axes.imshow(
        np.ma.masked_equal(grid.counts[:width, :height].T, 0),
        _SHADES,
        LogNorm(1, max(grid.counts.max(), 10)),
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=(*grid.x.edges[[0, width]], *grid.y.edges[[0, height]]),
    )
    axes.use_sticky_edges = False
    axes.autoscale()
    axes.figure.colorbar(image, label="Rows", aspect=30)


def _log_if_spread(axes: Any, values: Any) -> None:
    if len(values) and 0 < 30 * values.min() < values.max():
        axes.set_yscale("log")

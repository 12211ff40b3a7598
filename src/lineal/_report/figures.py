"""A plot as a Matplotlib figure, or as SVG for the page."""

import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib import font_manager, rc_context, rcParamsDefault
from matplotlib.figure import Figure

from lineal._fitted import Fit
from lineal._prediction.curves import Curves
from lineal._report import plots
from lineal._report.levels import ByLevel
from lineal._report.survey import Survey

_PAGE_STYLE: Any = {
    **{key: value for key, value in rcParamsDefault.items() if "backend" not in key},
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "sans-serif"],
    # Text stays text, which the browser sets in any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "lineal",
}


def figure_of(kind: str, fitted: Fit, survey: Survey | Curves | ByLevel | None) -> Any:
    return figure_by(partial(_plot, kind, fitted, survey), _has_labels(kind, survey))


def figure_by(plot: Callable[[Any], None], has_labels: bool = True) -> Any:
    """`plot` takes the axes."""
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=(6, 4.2), layout="constrained")
    for text in _draw(figure, plot, has_labels):
        text.set_fontfamily([*text.get_fontfamily(), *_fonts_for(text.get_text())])
    return figure


def svg_of(kind: str, fitted: Fit, survey: Survey | Curves | ByLevel | None) -> str:
    with rc_context(_PAGE_STYLE), warnings.catch_warnings():
        # Matplotlib only measures the text here, so its fonts need not have the glyphs.
        warnings.simplefilter("ignore", UserWarning)
        figure, stream = Figure((4.4, 3.3), layout="constrained"), io.StringIO()
        _draw(figure, partial(_plot, kind, fitted, survey), _has_labels(kind, survey))
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(stream, format="svg", metadata=metadata)
    return "<svg" + stream.getvalue().partition("<svg")[2]


def _plot(kind: str, fitted: Fit, survey: Survey | Curves | ByLevel | None, axes: Any) -> None:
    if isinstance(survey, Curves):
        plots.effect(axes, fitted, survey)
    elif isinstance(survey, ByLevel):
        plots.levels(axes, fitted, survey)
    elif kind in plots.OF_ROWS:
        plots.OF_ROWS[kind](axes, fitted, survey)
    else:
        plots.OF_MODEL[kind](axes, fitted)


def _has_labels(kind: str, survey: Any) -> bool:
    return isinstance(survey, Curves | ByLevel) or kind == "path"


def _draw(figure: Figure, plot: Callable[[Any], None], has_labels: bool) -> list[Any]:
    """Returns the texts that may be the user's: with `has_labels`, the ticks and the legend too."""
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(axis="x", nbins=5)
    with np.errstate(all="ignore"):
        plot(axes)
    texts = [*axes.texts, axes.xaxis.label, axes.yaxis.label]
    if has_labels:
        legend = axes.get_legend()
        texts += [
            *axes.get_xticklabels(),
            *axes.get_yticklabels(),
            *([legend.get_title(), *legend.texts] if legend else []),
        ]
    for text in texts:
        text.set(parse_math=False, usetex=False)
    return texts


def _fonts_for(text: str) -> Iterator[str]:
    """The installed fonts that have the characters which the usual one lacks."""
    lacking = {ord(char) for char in text if not char.isascii()}
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    lacking = {code for code in lacking if not usual.get_char_index(code)}
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: entry.name):
        if not lacking:
            return
        if entry.style == "normal" and entry.weight == 400 and "Last Resort" not in entry.name:
            font = font_manager.get_font(entry.fname)
            if found := set(filter(font.get_char_index, lacking)):
                lacking -= found
                yield entry.name

"""A plot as a Matplotlib figure, or as SVG for the page."""

import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
from matplotlib import font_manager, rc_context, rcParamsDefault
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from lineal._fitted import Fit
from lineal._prediction.curves import Curves
from lineal._report import plots
from lineal._report.levels import ByLevel
from lineal._report.survey import Survey

_Plot: TypeAlias = Callable[[Axes], None]
_PlotData: TypeAlias = Survey | Curves | ByLevel | None
_PAGE_STYLE = {
    **{key: value for key, value in rcParamsDefault.items() if "backend" not in key},
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "sans-serif"],
    # Text stays text, which the browser sets in any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "lineal",
}


def figure_of(kind: str, fitted: Fit, data: _PlotData) -> Figure:
    return figure_by(partial(_plot, kind, fitted, data), has_labels=_has_labels(kind, data))


def figure_by(plot: _Plot, *, has_labels: bool = True) -> Figure:
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=(6, 4.2), layout="constrained")
    for text in _draw(figure, plot, has_labels=has_labels):
        text.set_fontfamily([*text.get_fontfamily(), *_fonts_for(text.get_text())])
    return figure


def svg_of(kind: str, fitted: Fit, data: _PlotData) -> str:
    with rc_context(_PAGE_STYLE), warnings.catch_warnings():
        # Matplotlib only measures the text here, so its fonts need not have the glyphs.
        warnings.simplefilter("ignore", UserWarning)
        figure, stream = Figure((4.4, 3.3), layout="constrained"), io.StringIO()
        _draw(figure, partial(_plot, kind, fitted, data), has_labels=_has_labels(kind, data))
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(stream, format="svg", metadata=metadata)
    return "<svg" + stream.getvalue().partition("<svg")[2]


def _plot(kind: str, fitted: Fit, data: _PlotData, axes: Axes) -> None:
    if isinstance(data, Curves):
        plots.effect(axes, fitted, data)
    elif isinstance(data, ByLevel):
        plots.levels(axes, fitted, data)
    elif data and kind in plots.OF_ROWS:
        plots.OF_ROWS[kind](axes, fitted, data)
    else:
        plots.OF_MODEL[kind](axes, fitted)


def _has_labels(kind: str, data: _PlotData) -> bool:
    return isinstance(data, Curves | ByLevel) or kind == "path"


def _draw(figure: Figure, plot: _Plot, *, has_labels: bool) -> list[Text]:
    """Draw the plot, and return the texts that may be the user's: with `has_labels`, ticks too."""
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(axis="x", nbins=5)
    with np.errstate(all="ignore"):
        plot(axes)
    texts = [*axes.texts, axes.xaxis.label, axes.yaxis.label]
    if has_labels:
        texts += [*axes.get_xticklabels(), *axes.get_yticklabels()]
        if legend := axes.get_legend():
            texts += [legend.get_title(), *legend.texts]
    for text in texts:
        text.set(parse_math=False, usetex=False)
    return texts


def _fonts_for(text: str) -> Iterator[str]:
    """Yield the installed fonts that have the characters which the usual one lacks."""
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    lacking = {ord(c) for c in text if not c.isascii() and not usual.get_char_index(ord(c))}
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda entry: entry.name):
        if not lacking:
            return
        if entry.style == "normal" and entry.weight == 400 and "Last Resort" not in entry.name:
            font = font_manager.get_font(entry.fname)
            if covered := set(filter(font.get_char_index, lacking)):
                lacking -= covered
                yield entry.name

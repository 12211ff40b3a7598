"""Text about gradient descent: the trials of a search, and the gap to the exact fit."""

from collections.abc import Sequence
from typing import Any

from lineal._report.table import number
from lineal._text import aligned

_COLUMNS = ("learning_rate", "batch_size", "epochs", "ridge", "validation_loss")


def format_trials(trials: Sequence[dict[str, Any]]) -> str:
    return "\n".join(aligned(trial_rows(trials)))


def trial_rows(trials: Sequence[dict[str, Any]]) -> list[list[str]]:
    rows = [["rank", *(column.replace("_", " ") for column in _COLUMNS)]]
    for rank, trial in enumerate(trials, start=1):
        cells = [v if isinstance(v := trial[column], str) else number(v) for column in _COLUMNS]
        rows.append([str(rank), *cells[:-1], "diverged" if trial["diverged"] else cells[-1]])
    return rows


def format_check(check: dict[str, Any]) -> str:
    return (
        f"Beside the exact fit: excess loss {number(check['excess_loss'], 2)}, "
        f"largest gap in a slope {number(check['coefficient_gap'], 2)} of the largest effect\n"
        f"Seconds: {check['seconds']:.3g} iteratively, {check['exact_seconds']:.3g} exactly"
    )

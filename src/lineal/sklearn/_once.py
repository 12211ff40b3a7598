"""Saying a warning once in a search, which fits hundreds of times.

Python would do so by itself, but scikit-learn resets its record of warnings around every fit.
"""

import re
import sys
from collections.abc import Iterable
from types import FrameType

# For a worker's process, which sees only single fits of a search.
_said_by_worker: set[str] = set()


def unsaid(messages: Iterable[str]) -> list[str]:
    """Within a search, those of a kind that it has not had. Names and numbers make no new kind."""
    if not (messages := list(messages)) or (said := _record()) is None:
        return messages
    kinds = {re.sub(r'"[^"]*"|[\d,. ]|and|more', "", message): message for message in messages}
    news = [message for kind, message in kinds.items() if kind not in said]
    said.update(kinds)
    return news


def _record() -> set[str] | None:
    frame: FrameType | None = sys._getframe()
    outermost = None
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("sklearn.model_selection."):
            outermost = frame
    if outermost is None:
        return None
    if outermost.f_code.co_name.startswith("_fit_and_"):
        return _said_by_worker
    said: set[str] = outermost.f_locals.setdefault("lineal_warnings", set())
    return said

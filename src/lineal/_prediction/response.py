"""Predictions of a transformed target in its own units."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lineal._design.design import Factor
from lineal._design.scales import transform_of, undone
from lineal._errors import LinealError, OptionError, require_choice
from lineal._fitted import Fit
from lineal._message import Message, option
from lineal._native.doubledouble import Floats
from lineal._prediction.predictor import Gaps, Predictor
from lineal._prediction.smearing import is_quantile
from lineal._sources.batch import Batch
from lineal._text import quote

if TYPE_CHECKING:
    from lineal._design.coding import Coding

RESPONSE = option("scale", "response")


class Back(NamedTuple):
    """The way back: add `shift`, undo the transform, and add `spread`."""

    transform: str
    shift: Floats | float = 0.0
    spread: Floats | float = 0.0
    # A quantile of a root is at least 0, while its mean square has no such bound.
    keeps_order: bool = False

    def __call__(self, values: Floats) -> Floats:
        values = values + self.shift
        if self.transform == "sqrt" and not self.keeps_order:
            values = np.abs(values)
        return undone(self.transform, values) + self.spread


def transform_for(target: Factor, scale: str) -> str | None:
    """Return the transform that the option `scale` asks to undo, if there is one."""
    require_choice("scale", scale, ("formula", "response"))
    if scale == "formula" or not target.expression:
        return None
    if transform := transform_of(target):
        return transform
    cause = f" undoes log, log2, log10, log1p or sqrt of one column, and not {quote(target.name)}."
    raise OptionError(RESPONSE + cause + " Transform the predictions back yourself.")


def back_of(fitted: Fit, scale: str) -> Back | None:
    if not (transform := transform_for(fitted.design.target, scale)):
        return None
    if is_quantile(fitted):
        return Back(transform, keeps_order=True)
    if fitted.smearing is None:
        raise unknown_smearing(is_of_groups=False)
    return Back(transform, *fitted.smearing)


def unknown_smearing(*, is_of_groups: bool) -> LinealError:
    cause = (
        " needs the smearing factor of these very estimates, which is found from the rows as they "
        "are fitted. It is lost by update, merge, refit and select, and older files lack it. "
        "Fit all the rows again"
    )
    call = Message("model.calibrate(data)", "lineal calibrate MODEL DATA -o MODEL")
    other = "" if is_of_groups else ", or find one model's on held-out rows by " + call
    return LinealError(RESPONSE + cause + other + ".")


class Response(ABC):
    """A predictor of one target in its own units."""

    outputs = ("prediction",)
    coding: Coding
    unseen: str
    transform: str

    @abstractmethod
    def __call__(self, batch: Batch) -> tuple[Floats, Gaps]: ...


class ModelResponse(Response):
    def __init__(self, inner: Predictor, back: Back) -> None:
        self.inner, self.back = inner, back
        self.coding, self.unseen, self.transform = inner.coding, inner.unseen, back.transform

    def __call__(self, batch: Batch) -> tuple[Floats, Gaps]:
        values, gaps = self.inner(batch)
        return self.back(values), gaps


def on_scale(predictor: Predictor, scale: str) -> Predictor | ModelResponse:
    back = back_of(predictor.fitted, scale)
    return ModelResponse(predictor, back) if back else predictor

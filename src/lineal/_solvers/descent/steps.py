"""The settings of gradient descent."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from lineal._errors import OptionError, require_choice

_FULL_BATCH = ("batch_size", "full")
_LARGEST = 2**63


@dataclass(frozen=True)
class Steps:
    """The checked settings of gradient descent, which `SGD` documents."""

    learning_rate: float | Literal["auto"] = "auto"
    batch_size: int | Literal["auto", "full"] = "auto"
    epochs: int | Literal["auto"] = "auto"
    tol: float | Literal["auto"] = "auto"
    shuffle: bool = True
    init: Literal["random", "zeros"] = "random"
    plain: bool = False

    def __post_init__(self) -> None:
        require_choice("init", self.init, ("random", "zeros"))
        for name in ("learning_rate", "batch_size", "epochs", "tol"):
            value, is_count = getattr(self, name), name in ("batch_size", "epochs")
            if isinstance(value, str) and (value == "auto" or (name, value) == _FULL_BATCH):
                continue
            is_number = isinstance(value, Integral if is_count else Real)
            if not is_number or not (0 < value < _LARGEST or (name, value) == ("tol", 0)):
                kind = "whole number" if is_count else "number"
                raise OptionError(
                    f"{name} must be 'auto' or a positive {kind} below 2**63, not {value!r}."
                )
            # NumPy's scalars would not go into a model file.
            object.__setattr__(self, name, int(value) if is_count else float(value))

"""The options of gradient descent."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from lineal._errors import OptionError, require_choice

_FULL_BATCH = ("batch_size", "full")
_LARGEST = 2**63


@dataclass(frozen=True)
class SGD:
    """Minibatch gradient descent: O(nonzeros) time for an epoch, and O(m) memory.

    Args:
        learning_rate: The step, on standardised columns unless `plain`.
        batch_size: Rows for each step, drawn without replacement. "full" is batch descent.
        epochs: The most passes to make.
        tol: The excess over the best loss, relative to it, to stop at. "auto" is 1e-3, or no
            early stop when plain.
        shuffle: Whether to draw a new order of the rows for each epoch.
        init: Where to start: "random" or "zeros".
        plain: The textbook algorithm: raw columns, a constant rate, and the last iterate.
    """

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

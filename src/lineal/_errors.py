"""The errors and warnings that lineal raises."""

import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from lineal._wording import PEEK, in_callers_words


class LinealError(Exception):
    """The base of every error that lineal raises."""

    def __str__(self) -> str:
        return in_callers_words(super().__str__())


class InputError(LinealError, ValueError):
    """The data or a model file cannot be used."""


class OptionError(InputError):
    """An option has a value that lineal does not take, whatever the data."""


class TooWideError(LinealError):
    """The rows hold more levels than was planned for. `args[0]` is the terms so far."""


class UnevenTargetsError(LinealError):
    """Targets are missing in different rows. `args[0]` has lists of those that agree so far."""


class LinealWarning(UserWarning):
    """The base of every warning that lineal gives."""


def warn_caller(messages: Iterable[str], depth: int = 1) -> None:
    """Warn at the user's line, which is `depth` calls above the function that calls this."""
    for message in messages:
        warnings.warn(in_callers_words(message), LinealWarning, stacklevel=2 + depth)


def require_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{option} must be one of {', '.join(choices)}, not {value!r}.")


def pointing_to_peek(error: InputError) -> InputError:
    """For an error in a file's content."""
    if isinstance(error, OptionError) or in_callers_words(PEEK) in str(error):
        return error
    return InputError(f"{error} {PEEK}")


def optional(module: str, purpose: str, package: str = "") -> Any:
    """A library that lineal does not bring along."""
    try:
        return import_module(module)
    except ImportError:
        package = package or module
        raise LinealError(f"{purpose} needs {package}. Install it: pip install {package}") from None

"""Messages are written with the shell's flags. Python's callers get Python's options instead."""

import re
import shlex
from collections.abc import Iterable

_OF_SCAN = [
    "separator",
    "decimal",
    "thousands",
    "encoding",
    "na",
    "default-na",
    "skip-rows",
    "last-line",
    "comment",
    "row-names",
    "date-format",
    "header",
    "sheet",
    "keep-totals",
    "query",
]
_SWITCHES = ("keep-totals", "row-names", "plain")
_OF_SOLVER = {
    "precision": "Exact",
    "max-iterations": "CG",
    **dict.fromkeys(("learning-rate", "epochs", "plain"), "SGD"),
}
_OF_FIT = (
    "absorb|categorical|cluster|column|formula|l1-ratio|lags|lasso|level-order|missing|ridge|se|"
    "solver|tol|unseen|by|on|min-rows|stderr|cv-targets|cv-by|cv-order|cv-rule|folds|validation"
)
_FLAGS = "|".join([*_OF_SCAN, *_OF_SOLVER, _OF_FIT])
_WORDS = "auto|aligned|drop|impute|cv|exact|cd|cg|sgd|high|classical|hc\\d|hac|declared|all"
_QUOTED = r'"[^"]*"'
_VALUE = rf"""{_QUOTED}|'[^']*'|(?:{_WORDS})\b|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?|\S+=\S*[^\s.]"""
_NAME = rf"(?<=by |se |in |th )-x|--(?:no-)?(?:{_FLAGS})"
# What is in quotes is the user's, and stays.
_FLAG = re.compile(rf"{_QUOTED}|(?<![^\s(])({_NAME})(?![\w-])(?: ({_VALUE}))?")

is_shell = False


def in_callers_words(message: str) -> str:
    message = getattr(message, "message", message)
    if not isinstance(message, str):
        message = message.shell if is_shell else message.python
    if is_shell:
        return message
    return _FLAG.sub(_as_option, message) if "-" in message else message


def all_in_callers_words(messages: Iterable[str]) -> list[str]:
    return list(map(in_callers_words, messages))


def _as_option(match: re.Match[str]) -> str:
    if not match[1]:
        return match[0]
    flag, given = "features" if match[1] == "-x" else match[1][2:], match[2]
    name = flag.removeprefix("no-")
    value = "False" if name != flag else "True" if flag in _SWITCHES else ""
    if given:
        is_number = re.fullmatch(r"[-+\d.e]+", given) and flag != "na"
        word = shlex.split(given)[0] if given[0] == "'" else given.strip('"')
        value = given if is_number else '"{}"'.format(word.replace('"', '\\"'))
    value = value or "[...]" * (name in ("features", "categorical"))
    option = f"{name.replace('-', '_')}={value}"
    owner = "scan" if name in _OF_SCAN else _OF_SOLVER.get(name)
    return (
        f"lineal.{owner}({'path, ' * (owner == 'scan')}{option}{'...' * (not value)})"
        if owner
        else option
    )

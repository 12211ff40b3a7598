"""The arguments that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Argument, Option

from lineal._sources.scan import scan

ModelPath = Annotated[str, Argument(metavar="MODEL", help="A file that `lineal fit -o` wrote.")]
Json = Annotated[bool, Option("--json", help="Print JSON at full precision.")]
Threads = Annotated[int | None, Option(min=1, help="All usable cores by default.")]
Progress = Annotated[bool | None, Option(help="A progress bar. By default, on a terminal.")]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="The column of weights.")]
Unseen = Annotated[
    Literal["blank", "average", "error"],
    Option(help="What to do with a level that was not in the training data."),
]


def _reading(*flags: str, help: str, metavar: str | None = None) -> Any:
    return Option(*flags, help=help, metavar=metavar, rich_help_panel="Reading files")


def _scan(
    data: Annotated[
        list[str], Argument(metavar="DATA...", help="Files or globs; - is standard input.")
    ],
    separator: Annotated[str | None, _reading(help="The character between cells.")] = None,
    decimal: Annotated[str | None, _reading(help='The decimal mark: "." or ",".')] = None,
    thousands: Annotated[str | None, _reading(help="The mark between groups of digits.")] = None,
    encoding: Annotated[str, _reading(help="Such as cp1252, gbk or utf-16.")] = "utf-8",
    na: Annotated[list[str] | None, _reading(help="Also a missing value. Repeatable.")] = None,
    no_default_na: Annotated[
        bool, _reading("--no-default-na", help="Read NA, null and the like as ordinary text.")
    ] = False,
    skip_rows: Annotated[int | None, _reading(help="The number of lines above the header.")] = None,
    no_header: Annotated[
        bool, _reading("--no-header", help="The first row is data; columns are x0, x1, ….")
    ] = False,
    keep_totals: Annotated[
        bool, _reading("--keep-totals", help="Use a last row that looks like totals.")
    ] = False,
) -> Any:
    return scan(
        data,
        separator=separator,
        decimal=decimal,
        thousands=thousands,
        encoding=encoding,
        na=na or (),
        default_na=not no_default_na,
        skip_rows=skip_rows,
        header=not no_header,
        keep_totals=keep_totals,
    )


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the DATA argument and the reading options. It receives them as `data`."""
    reading = inspect.signature(_scan).parameters

    @wraps(command)
    def with_scan(**arguments: Any) -> None:
        data = _scan(**{name: arguments.pop(name) for name in reading})
        command(data=data, **arguments)

    own = inspect.signature(command).parameters
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in {**own, **reading}.values()
    ]
    with_scan.__dict__["__signature__"] = inspect.Signature(parameters)
    with_scan.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_scan

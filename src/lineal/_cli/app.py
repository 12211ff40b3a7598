"""The commands. Results go to standard output, and all else to standard error."""

import io
import json
import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Option

from lineal import _storage
from lineal._cli.options import Json, ModelPath, Progress, Threads, Unseen, Weights, reads_files
from lineal._errors import LinealError, OptionError
from lineal._fitted import Fitted
from lineal._inference.classical import results
from lineal._inference.predictor import Predictor
from lineal._output import replacing
from lineal._report.table import format_scores, format_table
from lineal._run.fit import FitOptions, fit_model
from lineal._run.predict import Predictions, score_model
from lineal._solvers.exact import Exact
from lineal._sources.names import CommaSeparated
from lineal._sources.scan import Scan
from lineal._text import printable, reason
from lineal._version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lineal {__version__}")
        raise typer.Exit


@app.callback()
def lineal(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Linear regression for ten rows or ten billion."""


@app.command()
@reads_files
def fit(
    data: Scan,
    target: Annotated[
        str, Option("-y", "--target", metavar="COLUMN", help="The column to explain.")
    ],
    features: Annotated[
        list[str] | None,
        Option("-x", "--features", metavar="A,B", help="The columns to use. Default: all usable."),
    ] = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="MODEL", help="Save the model here.")
    ] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="A,B", help="Numeric columns to treat as categories.")
    ] = None,
    weights: Weights = None,
    weight_kind: Annotated[
        Literal["precision", "frequency"], Option(help="Inverse variances, or counts of rows.")
    ] = "precision",
    intercept: Annotated[bool, Option(help="Whether to fit an intercept.")] = True,
    ridge: Annotated[float, Option(help="The strength of the penalty on the slopes.")] = 0.0,
    standardize: Annotated[
        bool, Option("--standardize", help="Penalise slopes in units of their column's spread.")
    ] = False,
    solver: Annotated[Literal["auto", "exact"], Option(help="How to solve.")] = "auto",
    precision: Annotated[
        Literal["auto", "high"], Option(help="high always accumulates in double-double.")
    ] = "auto",
    se: Annotated[
        Literal["auto", "classical", "none"], Option(help="The kind of standard error.")
    ] = "auto",
    missing: Annotated[
        Literal["drop", "error"], Option(help="What to do with rows that have a missing value.")
    ] = "drop",
    as_json: Json = False,
    threads: Threads = None,
    progress: Progress = None,
) -> None:
    """Fit a model and print its coefficients."""
    _require_other_file(output, data)
    options = FitOptions(
        features=_columns(features) or None,
        categorical=_columns(categorical),
        weights=weights,
        weight_kind=weight_kind,
        intercept=intercept,
        ridge=ridge,
        standardize=standardize,
        solver=solver if precision == "auto" else Exact(precision),
        se=se,
        missing=missing,
        threads=threads,
        progress=progress,
    )
    fitted = fit_model(data, target, options)
    try:
        if output is not None:
            _storage.save(fitted, output)
    finally:
        # A long fit is not lost because its file could not be written.
        _print_model(fitted, as_json)


@app.command()
@reads_files
def predict(
    model: ModelPath,
    data: Scan,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="A .csv or .parquet file.")
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="Input columns to copy to the output.")
    ] = None,
    unseen: Unseen = "blank",
    threads: Threads = None,
    progress: Progress = None,
) -> None:
    """Predict each row, as CSV."""
    from lineal._report.predictions import write_csv, write_parquet

    _require_other_file(output, data, model)
    predictor = Predictor(_storage.load(model), unseen)
    predictions = Predictions(predictor, data, _columns(keep), threads, progress)
    write = write_parquet if output and output.lower().endswith((".parquet", ".pq")) else write_csv
    with nullcontext(sys.stdout.buffer) if output in (None, "-") else replacing(output) as stream:
        write(stream, predictions.names, predictions)
    _warn(predictions.warnings)


@app.command()
@reads_files
def score(
    model: ModelPath,
    data: Scan,
    target: Annotated[
        str | None, Option("-y", "--target", metavar="COLUMN", help="Default: that of the fit.")
    ] = None,
    weights: Weights = None,
    unseen: Unseen = "blank",
    as_json: Json = False,
    threads: Threads = None,
    progress: Progress = None,
) -> None:
    """Measure a model's errors on data that has the target."""
    predictor = Predictor(_storage.load(model), unseen)
    scores, warnings = score_model(predictor, data, target, weights, threads, progress)
    _warn(warnings)
    print(_json(scores) if as_json else format_scores(scores))


@app.command()
def show(model: ModelPath, as_json: Json = False) -> None:
    """Print a saved model."""
    _print_model(_storage.load(model), as_json)


def _columns(values: list[str] | None) -> list[str]:
    return [CommaSeparated(value) for value in values or ()]


def _require_other_file(output: str | None, data: Scan, *others: str) -> None:
    from lineal._sources.files import expand

    if output is not None and Path(output).is_file():
        inputs = [*expand(data), *map(Path, others)]
        if any(path.exists() and path.samefile(output) for path in inputs):
            raise LinealError(f"{printable(output)} is an input too. Give -o another file.")


def _print_model(fitted: Fitted, as_json: bool) -> None:
    _warn(fitted.warnings)
    print(_json(results(fitted)) if as_json else format_table(fitted))


def _json(value: dict[str, Any]) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="lineal")
        finally:
            sys.stdout.flush()
    except (LinealError, OSError, MemoryError) as error:
        if not isinstance(error, BrokenPipeError):
            message = str(error) if isinstance(error, LinealError) else f"{reason(error)}."
            print(f"error: {printable(message)}", file=sys.stderr)
        if isinstance(error, OSError):
            # Or Python would fail again when it flushes standard output on leaving.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(2 if isinstance(error, OptionError) else 1)

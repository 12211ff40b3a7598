"""The commands. Results go to standard output, and all else to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any

from lineal import _storage
from lineal._errors import LinealError, OptionError
from lineal._fitted import Fitted
from lineal._inference.predictor import Predictor
from lineal._inference.rows import Interval, RowStatistics
from lineal._inference.statistics import results
from lineal._output import replacing
from lineal._report.table import format_scores, format_table
from lineal._run.fit import FitOptions, fit_model
from lineal._run.predict import Extras, NewData, Predictions, score_model
from lineal._solvers.exact import Exact
from lineal._sources.scan import Scan, scan
from lineal._text import printable


def fit(given: Namespace) -> None:
    data = _scan(given)
    if given.output == "-":
        raise OptionError("-o needs a file's name. For the results on standard output, use --json.")
    _require_other_file(given.output, data)
    options = {field.name: getattr(given, field.name) for field in fields(FitOptions)}
    if given.precision != "auto":
        options["solver"] = Exact(given.precision)
    fitted = fit_model(data, given.target, FitOptions(**options))
    try:
        if given.output is not None:
            _storage.save(fitted, given.output)
    finally:
        # A long fit is not lost because its file could not be written.
        _print_model(fitted, given.json)


def predict(given: Namespace) -> None:
    from lineal._report.predictions import write_csv, write_parquet
    from lineal._sources.files import could_be_csv

    data, output = _scan(given), given.output
    suffix = Path(output or "").suffix.lower()
    is_parquet = suffix in (".parquet", ".pq")
    if output and not is_parquet and not could_be_csv(Path(output)):
        raise OptionError(f"predict writes CSV or Parquet, not {suffix} files.")
    if given.kind != "prediction" and given.interval is None:
        raise OptionError("--kind needs --interval.")
    fitted, extras = _storage.load(given.model), None
    _require_other_file(output, data, given.model)
    if given.interval is not None or given.diagnostics:
        interval = None if given.interval is None else Interval(given.interval, given.kind)
        extras = Extras(RowStatistics(fitted), interval, given.diagnostics)
    new = NewData(data, given.target, given.weights, given.threads, given.progress)
    predictions = Predictions(Predictor(fitted, given.unseen), new, given.keep, extras)
    write = write_parquet if is_parquet else write_csv
    with nullcontext(sys.stdout.buffer) if output in (None, "-") else replacing(output) as stream:
        write(stream, predictions.names, predictions)
    _warn(predictions.warnings)


def score(given: Namespace) -> None:
    predictor = Predictor(_storage.load(given.model), given.unseen)
    new = NewData(_scan(given), given.target, given.weights, given.threads, given.progress)
    scores, warnings = score_model(predictor, new)
    _warn(warnings)
    print(_json(scores) if given.json else format_scores(scores))


def show(given: Namespace) -> None:
    _print_model(_storage.load(given.model), given.json)


COMMANDS = {"fit": fit, "predict": predict, "score": score, "show": show}


def _scan(given: Namespace) -> Scan:
    names = [field.name for field in fields(Scan) if field.name != "paths"]
    return scan(given.data, **{name: getattr(given, name) for name in names})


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

"""The commands. Results go to standard output, and all else to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from lineal import _storage
from lineal._descent.settings import SGD
from lineal._errors import LinealError, OptionError
from lineal._fitted import Fitted
from lineal._inference.predictor import Predictor
from lineal._inference.rows import Interval, RowStatistics
from lineal._inference.statistics import results
from lineal._output import replacing
from lineal._report.descent import format_check, format_trials
from lineal._report.table import format_scores, format_table
from lineal._run.check import fit_and_check
from lineal._run.fit import FitOptions, fit_model
from lineal._run.predict import Extras, NewData, Predictions, score_model
from lineal._run.tune import Space, tune_model
from lineal._solvers.exact import Exact
from lineal._sources.scan import Scan, scan
from lineal._text import printable


def fit(given: Namespace) -> None:
    data = _training_data(given)
    descent = SGD(**{field.name: getattr(given, field.name) for field in fields(SGD)})
    if given.solver != "sgd" and descent != SGD():
        raise OptionError(
            "--learning-rate, --epochs and the other settings of SGD need --solver sgd."
        )
    if given.solver == "sgd" and given.precision != "auto":
        raise OptionError("--precision goes with the exact solver.")
    options = _options(given, data, descent if given.solver == "sgd" else Exact(given.precision))
    if not given.check:
        _finish(fit_model(data, given.target, options), given)
        return
    if "-" in data.paths:
        raise OptionError("--check reads the data twice, so it cannot come from a pipe.")
    fitted, check = fit_and_check(data, given.target, options)
    _finish(fitted, given, {"check": check}, format_check(check))


def tune(given: Namespace) -> None:
    data = _training_data(given)
    space = Space(given.learning_rate, given.batch_size, given.epochs, given.ridge)
    given.ridge = 0.0
    fitted, trials = tune_model(
        data, given.target, _options(given, data, SGD(plain=given.plain)), space
    )
    _finish(fitted, given, {"trials": trials}, format_trials(trials))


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
    _finish(_storage.load(given.model), given)


COMMANDS = {"fit": fit, "tune": tune, "predict": predict, "score": score, "show": show}


def _scan(given: Namespace) -> Scan:
    names = [field.name for field in fields(Scan) if field.name != "paths"]
    return scan(given.data, **{name: getattr(given, name) for name in names})


def _require_other_file(output: str | None, data: Scan, *others: str) -> None:
    from lineal._sources.files import expand

    if output is not None and Path(output).is_file():
        inputs = [*expand(data), *map(Path, others)]
        if any(path.exists() and path.samefile(output) for path in inputs):
            raise LinealError(f"{printable(output)} is an input too. Give -o another file.")


def _training_data(given: Namespace) -> Scan:
    data = _scan(given)
    if given.output == "-":
        raise OptionError("-o needs a file's name. For the results on standard output, use --json.")
    others = [given.validation] if isinstance(given.validation, str) else []
    _require_other_file(given.output, data, *others)
    return data


def _options(given: Namespace, data: Scan, solver: Exact | SGD) -> FitOptions:
    options: dict[str, Any] = vars(given) | {"solver": solver}
    if isinstance(given.validation, str):
        options["validation"] = replace(data, paths=(given.validation,))
    return FitOptions(**{field.name: options[field.name] for field in fields(FitOptions)})


def _finish(
    fitted: Fitted, given: Namespace, more: dict[str, Any] | None = None, more_text: str = ""
) -> None:
    try:
        if getattr(given, "output", None) is not None:
            _storage.save(fitted, given.output)
    finally:
        # A long fit is not lost because its file could not be written.
        _warn(fitted.warnings)
        if given.json:
            print(_json(results(fitted) | (more or {})))
        else:
            print(f"{format_table(fitted)}\n\n{more_text}".rstrip())


def _json(value: dict[str, Any]) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        print(f"warning: {printable(message)}", file=sys.stderr)

"""The commands. Results go to standard output, and all else to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from lineal._diagnosis import Code, Diagnosis
from lineal._errors import LinealError, OptionError, optional
from lineal._files.scan import Files, scan
from lineal._flow.plan import plan_fit
from lineal._flow.prepare import Batching, open_targets
from lineal._inference.statistics import results
from lineal._message import option
from lineal._model import Model
from lineal._models.models import Models, fit_any, load_any, merge_any
from lineal._output import replacing, rewriting, say
from lineal._prediction.predict import Extras, Predictions, about_scale
from lineal._prediction.row_statistics import Interval
from lineal._refusals import Feature, require_compatible
from lineal._report.descent import format_check, format_trials
from lineal._report.plan import format_plan
from lineal._report.table import format_scores, format_table
from lineal._rows.inputs import NewData, require_other_file
from lineal._solvers.registry import SOLVERS
from lineal._solvers.sgd import SGD
from lineal._solvers.solver import Solver
from lineal._sources.scan import Scan
from lineal._sources.source import Source
from lineal._spec.spec import FitOptions, Spec
from lineal._table import Table
from lineal._text import printable, quote, reason


def fit(given: Namespace) -> None:
    data = _training_data(given)
    if given.check and ("-" in data.paths or data.is_database):
        raise OptionError("--check reads the data twice, so it cannot come from a pipe or a query.")
    spec = Spec.of(given_options(given, data, solver_of(given)))
    keeps_rows, kept = given.report is not None and not given.scheduler, None

    def fit_files(spec: Spec) -> Model | Models:
        nonlocal kept
        batching = Batching(given.by) if given.by else None
        opened = open_targets(data, [given.target], spec, batching, keeps_rows=keeps_rows)
        many = option("by") if given.by else opened.rows.design.targets[1:] and "several targets"
        require_compatible({Feature.REPORT: given.report, Feature.MANY_MODELS: many})
        fitted, source = fit_any(opened, spec), opened.rows.source
        kept = source if keeps_rows and source.is_kept else None
        return fitted

    with connected(given.scheduler) as client:
        spec = spec.changed(client=client) if client else spec
        if given.check:
            from lineal._cli.beside_exact import fit_and_check

            model, check = fit_and_check(fit_files, spec)
            finish(model, given, {"check": check}, format_check(check))
        else:
            finish(model := fit_files(spec), given)
        _report(model, given, data, client, kept)


def update(given: Namespace) -> None:
    with rewriting(given.output, [given.model]):
        data, model = _training_data(given), load_any(given.model)
        with connected(given.scheduler) as client:
            new = NewData(data, given.target, given.weights, given.threads, given.progress, client)
            updated, news = model._updated(new, given.forget, refuses_seen=not given.force)
        finish(updated, given, diagnoses=news)


def merge(given: Namespace) -> None:
    with rewriting(given.output, given.models):
        finish(
            merge_any(list(map(load_any, given.models)), list(map(printable, given.models))), given
        )


def plan(given: Namespace) -> None:
    data = files_of(given) if given.data else None
    sizes = given.rows, given.terms, given.nonzeros
    found = plan_fit(
        data,
        given.target,
        sizes,
        given.memory,
        Spec.of(given_options(given, data, solver_of(given))),
    )
    print(_json(asdict(found)) if given.json else format_plan(found))


def tune(given: Namespace) -> None:
    from lineal._selection.tune import Space, tune_model

    data = _training_data(given)
    space = Space(given.learning_rate, given.batch_size, given.epochs, given.ridge)
    given.ridge = 0.0
    fitted = tune_model(
        data, given.target, Spec.of(given_options(given, data, SGD(plain=given.plain))), space
    )
    model, trials = Model(fitted), fitted.provenance.trials
    finish(model, given, {"trials": trials}, format_trials(trials))
    _report(model, given, data)


def predict(given: Namespace) -> None:
    from lineal._sources.formats import could_be_csv
    from lineal._sources.writers import as_csv, write_lines, write_parquet

    data, output = files_of(given), given.output
    suffix = Path(output or "").suffix.lower()
    is_parquet = suffix in (".parquet", ".pq")
    if output and not is_parquet and not could_be_csv(Path(output)):
        raise OptionError(f"predict writes CSV or Parquet, not {suffix} files.")
    if given.kind != "prediction" and given.interval is None:
        raise OptionError("--kind needs --interval.")
    found, extras = load_any(given.model), None
    require_other_file(output, data, given.model)
    if given.interval is not None or given.diagnostics:
        flag = "--diagnostics" if given.diagnostics else "--interval"
        require_compatible(
            {Feature.INTERVALS: flag, Feature.MANY_MODELS: isinstance(found, Models)}
        )
        assert isinstance(found, Model)
        interval = None if given.interval is None else Interval(given.interval, given.kind)
        question = Feature.RESIDUAL_CHECKS if given.diagnostics else Feature.INTERVALS
        extras = Extras(found._row_statistics(question), interval, given.diagnostics)
    new = NewData(data, given.target, given.weights, given.threads, given.progress)
    predictions = Predictions(found._predictor(given.unseen), new, given.keep, extras)
    with nullcontext(sys.stdout.buffer) if output in (None, "-") else replacing(output) as stream:
        if is_parquet:
            write_parquet(stream, predictions.names, predictions)
        else:
            write_lines(
                stream, predictions.names, predictions.each(partial(as_csv, stream.isatty()))
            )
    warn(given, predictions.diagnoses)


def score(given: Namespace) -> None:
    found = load_any(given.model)
    new = NewData(files_of(given), given.target, given.weights, given.threads, given.progress)
    scores, diagnoses = found._scores(new, given.unseen)
    warn(given, diagnoses)
    if isinstance(scores, Table):
        print(_json(scores.to_dicts()) if given.json else scores)
    else:
        print(_json(scores) if given.json else format_scores(scores))


def export(given: Namespace) -> None:
    from lineal._deploy.sql import Select, select_for

    found = load_any(given.model)
    require_other_file(given.output, None, given.model)
    warn(given, about_scale(found._predictor("blank").coding.design, "Predictions"))
    if given.onnx is not None:
        return _export_onnx(found, given)
    if given.table is None:
        raise OptionError("--sql needs --table to name the table that it scores.")
    select = select_for(
        found._fits, Select(given.table, given.sql, given.schema, given.column, given.unseen)
    )
    if given.output is not None:
        with replacing(given.output) as stream:
            stream.write(f"{select};\n".encode())
    elif sys.stdout.isatty() and any(line != printable(line) for line in select.split("\n")):
        raise LinealError("A name holds control characters, which a terminal would act on. Use -o.")
    else:
        sys.stdout.buffer.write(f"{select};\n".encode())
    return None


def _export_onnx(found: Model | Models, given: Namespace) -> None:
    refuse({"--table": given.table, "--schema": given.schema}, "--onnx")
    require_compatible({Feature.ONNX: True, Feature.MANY_MODELS: isinstance(found, Models)})
    assert isinstance(found, Model)
    if not (output := given.onnx or given.output):
        raise OptionError("--onnx needs a file to write, named by -o.")
    require_other_file(output, None, given.model)
    optional("onnx", "Exporting to ONNX")
    from lineal._deploy.onnx import graph_of

    graph = graph_of(found._fitted, given.unseen, given.column)
    with replacing(output) as stream:
        stream.write(graph.SerializeToString())


COMMANDS = {
    command.__name__: command
    for command in (fit, update, merge, plan, tune, predict, score, export)
}


def _report(
    model: Model | Models,
    given: Namespace,
    data: Scan,
    client: Any = None,
    kept: Source | None = None,
) -> None:
    if given.report is None or isinstance(model, Models):
        return
    from lineal._report.page import write_page
    from lineal._report.recipe import command_of
    from lineal._report.survey import survey_rows
    from lineal._sources.locations import find_files

    fitted, survey, notes = model._fitted, None, []
    if not kept and (data.is_database or any(file.size is None for file in find_files(data))):
        notes = [
            Code.NOT_SHOWN.saying(
                "A pipe cannot be read again, so the report has no plots of the rows."
            )
        ]
    else:
        new = NewData(kept or data, threads=given.threads, progress=given.progress, client=client)
        survey = survey_rows(fitted, new, with_checks=True, is_shell=True)
    warn(given, notes)
    write_page(given.report, fitted, survey, command_of(sys.argv[1:]), True, notes, is_shell=True)


def connected(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise LinealError("--scheduler needs Dask: install lineal with its extra [dask].") from None
    try:
        client: Any = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LinealError(
            f"No Dask scheduler answers at {quote(address)}: {reason(error)}."
        ) from None
    if not client.nthreads():
        say("warning", f"The cluster at {quote(address)} has no workers yet. Waiting for one.")
    return client  # type: ignore[no-any-return]


def files_of(given: Namespace) -> Files:
    # argparse takes the value "--" for the end of the options, and leaves a list of nothing.
    given.na = ["--" if marker == [] else marker for marker in given.na]
    names = [field.name for field in fields(Scan) if field.name != "paths"]
    return scan(given.data, **{name: getattr(given, name) for name in names})


def _training_data(given: Namespace) -> Scan:
    data = files_of(given)
    others = [given.validation] if isinstance(vars(given).get("validation"), str) else []
    require_other_file(given.output, data, *others)
    if report := vars(given).get("report"):
        from lineal._report.page import require_page_name

        require_other_file(report, data, *others)
        if given.output and Path(report).resolve() == Path(given.output).resolve():
            raise OptionError("-o and --report name the same file.")
        require_page_name(report)
    return data


def solver_of(given: Namespace) -> str | Solver:
    """With the settings that were given, each of which must be one of this solver's."""
    kinds: dict[str, Any] = {solver.name: type(solver) for solver in SOLVERS}
    name = "exact" if given.solver == "auto" and given.precision != "auto" else given.solver
    settings = {}
    for field in (field for kind in kinds.values() for field in fields(kind)):
        value = getattr(given, field.name, None)
        if value in (None, "auto") or (field.name != "tol" and value == field.default):
            continue
        owners = [key for key, kind in kinds.items() if hasattr(kind, field.name)]
        if name not in owners:
            flag = "no-" * (value is False) + field.name.replace("_", "-")
            raise OptionError(f"--{flag} needs --solver {' or '.join(owners)}.")
        settings[field.name] = value
    return kinds[name](**settings) if name in kinds and fields(kinds[name]) else str(name)


def given_options(given: Namespace, data: Scan | None, solver: str | Solver) -> dict[str, Any]:
    options = {name: vars(given)[name] for name in FitOptions.__annotations__ if name in given}
    if data and isinstance(options.get("validation"), str):
        options["validation"] = replace(data, paths=(given.validation,))
    return options | {"solver": solver}


def finish(
    model: Model | Models,
    given: Namespace,
    more: dict[str, object] | None = None,
    more_text: str = "",
    diagnoses: Iterable[Diagnosis] | None = None,
) -> None:
    try:
        if getattr(given, "output", None) is not None:
            model.save(given.output)
    finally:
        # A long fit is not lost because its file could not be written.
        warn(given, model._diagnoses if diagnoses is None else diagnoses)
        if isinstance(model, Models):
            rows = [row | (more or {}) for row in model.tidy().to_dicts()] if given.json else []
            print(_json(rows) if given.json else f"{model}\n\n{more_text}".rstrip())
        elif given.json:
            print(_json(results(model._fitted, is_shell=True) | (more or {})))
        else:
            print(f"{format_table(model._fitted, is_shell=True)}\n\n{more_text}".rstrip())


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


def warn(given: Namespace, diagnoses: Iterable[Diagnosis]) -> None:
    for diagnosis in diagnoses:
        if diagnosis.code.label not in given.ignore:
            say("warning", diagnosis.message.shell)


def refuse(options: Mapping[str, object], beside: str) -> None:
    """Refuse the first of those flags that was given, which has no meaning beside that."""
    if flag := next(filter(options.get, options), None):
        raise OptionError(f"{flag} does not go with {beside}.")

"""The commands. Results go to standard output, and all else to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from lineal._errors import LinealError, OptionError, optional
from lineal._files.scan import Files, scan
from lineal._fitted import Fit
from lineal._flow.plan import plan_fit
from lineal._flow.prepare import prepare
from lineal._flow.solve import fit_prepared
from lineal._flow.update import merge_models, update_model
from lineal._inference.statistics import results
from lineal._model import Model
from lineal._models.models import Models, load_any, merged
from lineal._output import replacing, rewriting, say
from lineal._prediction.predict import Extras, Predictions, about_scales, score_model
from lineal._prediction.row_statistics import Interval, RowStatistics
from lineal._report.descent import format_check, format_trials
from lineal._report.plan import format_plan
from lineal._report.table import format_scores, format_table
from lineal._rows.inputs import NewData, require_other_file
from lineal._solvers.registry import SOLVERS
from lineal._solvers.sgd import SGD
from lineal._solvers.solver import Solver
from lineal._sources.scan import Scan
from lineal._sources.source import Source
from lineal._spec.spec import FitOptions, refuse
from lineal._storage import model_file as storage
from lineal._table import Table
from lineal._text import printable, quote, reason


def fit(given: Namespace) -> None:
    data = _training_data(given)
    options = _options(given, data, solver_of(given))
    if given.check and ("-" in data.paths or data.is_database):
        raise OptionError("--check reads the data twice, so it cannot come from a pipe or a query.")
    with connected(given.scheduler) as client:
        options = replace(options, client=client)
        kept = None
        if given.by:
            from lineal._batched.by_group import fit_groups
            from lineal._models.of_groups import OfGroups

            refuse({"--check": given.check, "--report": given.report}, "--by")
            return finish_many(Models(OfGroups(fit_groups(data, given.target, options))), given)
        if given.check:
            from lineal._selection.beside_exact import fit_and_check

            fitted, check = fit_and_check(data, given.target, options)
            finish(fitted, given, {"check": check}, format_check(check))
        else:
            options = replace(options, keeps_rows=given.report is not None and client is None)
            rows, remarks = prepare(data, [given.target], options)
            if rows.design.targets[1:]:
                from lineal._batched.by_target import fit_targets
                from lineal._models.of_targets import OfTargets

                refuse({"--report": given.report}, "several targets")
                return finish_many(
                    Models(OfTargets.of_drafts(fit_targets(rows, remarks, options))), given
                )
            finish(fitted := fit_prepared(rows, remarks, options).finish(0), given)
            kept = rows.source if options.keeps_rows and rows.source.is_kept else None
        return _report(fitted, given, data, client, kept)


def update(given: Namespace) -> None:
    with rewriting(given.output, [given.model]):
        data, found = _training_data(given), load_any(given.model)
        with connected(given.scheduler) as client:
            new = NewData(data, given.target, given.weights, given.threads, given.progress, client)
            if isinstance(found, Models):
                held, warnings = found._held.updated(new, not given.force, given.forget)
                return finish_many(Models(held), given, warnings)
            fitted, warnings = update_model(found._fitted, new, not given.force, given.forget)
        return finish(fitted, given, warnings=warnings)


def merge(given: Namespace) -> None:
    with rewriting(given.output, given.models):
        found, names = list(map(load_any, given.models)), list(map(printable, given.models))
        if any(isinstance(own, Models) for own in found):
            finish_many(merged(found, names), given)
        else:
            finish(
                merge_models([own._fitted for own in found if isinstance(own, Model)], names), given
            )


def plan(given: Namespace) -> None:
    data = files_of(given) if given.data else None
    sizes = given.rows, given.terms, given.nonzeros
    found = plan_fit(
        data, given.target, sizes, given.memory, _options(given, data, solver_of(given))
    )
    print(_json(asdict(found)) if given.json else format_plan(found))


def tune(given: Namespace) -> None:
    from lineal._selection.tune import Space, tune_model

    data = _training_data(given)
    space = Space(given.learning_rate, given.batch_size, given.epochs, given.ridge)
    given.ridge = 0.0
    fitted = tune_model(data, given.target, _options(given, data, SGD(plain=given.plain)), space)
    finish(fitted, given, {"trials": fitted.trials}, format_trials(fitted.trials))
    _report(fitted, given, data)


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
    if isinstance(found, Models):
        refuse(
            {"--interval": given.interval is not None, "--diagnostics": given.diagnostics},
            "many models",
        )
    elif given.interval is not None or given.diagnostics:
        interval = None if given.interval is None else Interval(given.interval, given.kind)
        extras = Extras(RowStatistics(found._fitted), interval, given.diagnostics)
    new = NewData(data, given.target, given.weights, given.threads, given.progress)
    predictions = Predictions(found._predictor(given.unseen), new, given.keep, extras)
    with nullcontext(sys.stdout.buffer) if output in (None, "-") else replacing(output) as stream:
        if is_parquet:
            write_parquet(stream, predictions.names, predictions)
        else:
            write_lines(
                stream, predictions.names, predictions.each(partial(as_csv, stream.isatty()))
            )
    warn(predictions.warnings)


def score(given: Namespace) -> None:
    found = load_any(given.model)
    new = NewData(files_of(given), given.target, given.weights, given.threads, given.progress)
    if isinstance(found, Models):
        scores, warnings = found._held.scores(new, given.unseen)
    else:
        scores, warnings = score_model(found._predictor(given.unseen), new)
    warn(warnings)
    if isinstance(scores, Table):
        print(_json(scores.to_dicts()) if given.json else scores)
    else:
        print(_json(scores) if given.json else format_scores(scores))


def export(given: Namespace) -> None:
    from lineal._deploy.sql import Select, select_for

    found = load_any(given.model)
    fits = found._held.fits if isinstance(found, Models) else [found._fitted]
    require_other_file(given.output, None, given.model)
    warn(about_scales(fits))
    if given.onnx is not None:
        return _export_onnx(found, given)
    if given.table is None:
        raise OptionError("--sql needs --table to name the table that it scores.")
    select = select_for(
        fits, Select(given.table, given.sql, given.schema, given.column, given.unseen)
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
    if isinstance(found, Models):
        raise OptionError("--onnx does not go with many models. Save one by lineal show --key.")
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
    fitted: Fit, given: Namespace, data: Scan, client: Any = None, kept: Source | None = None
) -> None:
    if given.report is None:
        return
    from lineal._report.page import write_page
    from lineal._report.recipe import command_of
    from lineal._report.survey import survey_rows
    from lineal._sources.locations import find_files

    survey, notes = None, []
    if not kept and (data.is_database or any(file.size is None for file in find_files(data))):
        notes = ["A pipe cannot be read again, so the report has no plots of the rows."]
    else:
        new = NewData(kept or data, threads=given.threads, progress=given.progress, client=client)
        survey = survey_rows(fitted, new, with_checks=True)
    warn(notes)
    write_page(given.report, fitted, survey, command_of(sys.argv[1:]), True, notes)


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
        warn([f"The cluster at {quote(address)} has no workers yet. Waiting for one."])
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


def _options(given: Namespace, data: Scan | None, solver: str | Solver) -> FitOptions:
    return FitOptions(**given_options(given, data, solver))


def given_options(given: Namespace, data: Scan | None, solver: str | Solver) -> dict[str, Any]:
    options = {f.name: vars(given)[f.name] for f in fields(FitOptions) if f.name in given}
    if data and isinstance(options.get("validation"), str):
        options["validation"] = replace(data, paths=(given.validation,))
    return options | {"solver": solver}


def finish(
    fitted: Fit,
    given: Namespace,
    more: dict[str, Any] | None = None,
    more_text: str = "",
    warnings: Iterable[str] | None = None,
) -> None:
    try:
        if getattr(given, "output", None) is not None:
            storage.save(fitted, given.output)
    finally:
        # A long fit is not lost because its file could not be written.
        warn(fitted.warnings if warnings is None else warnings)
        if given.json:
            print(_json(results(fitted) | (more or {})))
        else:
            print(f"{format_table(fitted)}\n\n{more_text}".rstrip())


def finish_many(models: Models, given: Namespace, warnings: Iterable[str] | None = None) -> None:
    try:
        if given.output is not None:
            models.save(given.output)
    finally:
        warn(models._held.warnings if warnings is None else warnings)
        print(_json(models.tidy().to_dicts()) if given.json else models)


def _json(value: Any) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        say("warning", message)

"""The commands. Results go to standard output, and all else to standard error."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from tempfile import mkstemp
from typing import TYPE_CHECKING, TypeVar

from lineal._covariance.conley import Conley
from lineal._diagnosis import Code, Diagnosis
from lineal._errors import LinealError, OptionError, optional
from lineal._files.scan import Files, scan
from lineal._fitted import Fit
from lineal._flow.plan import plan_fit
from lineal._flow.prepare import Batching, open_targets
from lineal._inference.statistics import results
from lineal._model import Model
from lineal._models.models import Models, fit_any, load_any, merge_any
from lineal._output import replacing, rewriting, say
from lineal._prediction.calibrate import calibrated
from lineal._prediction.predict import Extras, Predictions, about_predictions
from lineal._refusals import Feature, require_compatible
from lineal._report.table import (
    format_check,
    format_plan,
    format_scores,
    format_table,
    format_trials,
)
from lineal._rows.inputs import NewData
from lineal._solvers.registry import SOLVERS
from lineal._solvers.sgd import SGD
from lineal._solvers.solver import Solver
from lineal._sources.overwriting import require_other_file
from lineal._sources.scan import Scan
from lineal._sources.source import Source
from lineal._spec.options import ErrorOptions, FitOptions
from lineal._spec.spec import Spec
from lineal._table import Table
from lineal._text import printable, quote, reason

if TYPE_CHECKING:
    from distributed import Client

_Loaded = TypeVar("_Loaded", bound=Model | Models)


def fit(args: Namespace) -> None:
    data = _training_data(args)
    if args.check and ("-" in data.paths or data.is_database):
        raise OptionError("--check reads the data twice, so it cannot come from a pipe or a query.")
    spec = Spec.of(options_of(args, data))
    keeps_rows, kept = args.report is not None and not args.scheduler, None

    def fit_files(spec: Spec) -> Model | Models:
        nonlocal kept
        batching = Batching(args.by) if args.by else None
        opened = open_targets(data, [args.target], spec, batching, keeps_rows=keeps_rows)
        fitted, source = fit_any(opened, spec), opened.rows.source
        kept = source if keeps_rows and source.is_kept else None
        return fitted

    with connected(args.scheduler) as client:
        spec = spec.changed(client=client) if client else spec
        more: dict[str, object] = {}
        if args.check:
            from lineal._cli.beside_exact import fit_and_check

            model, check = fit_and_check(fit_files, spec)
            more, text = {"check": check}, format_check(check)
        else:
            model, text = fit_files(spec), ""
        with _followed_by(partial(_report, model, args, data, client, kept)):
            finish(model, args, more, text)


def did(args: Namespace) -> None:
    from lineal._did.fit import OPTIONS, Roles, fit_did

    args.validation = None
    data = _training_data(args)
    args.controls = args.controls and split_names(args.controls, ())
    roles = Roles(*map(vars(args).__getitem__, Roles._fields))
    options = {name: vars(args)[name] for name in OPTIONS if name not in Scan.__annotations__}
    model = Model(fit_did(data, roles, options))
    with _followed_by(partial(_report, model, args, data)):
        finish(model, args)


def update(args: Namespace) -> None:
    with rewriting(args.output, [args.model]):
        require_other_file(args.output, files_of(args))
        model = keeping_clusters(args, load_any(args.model))
        with connected(args.scheduler) as client:
            new = new_rows(args, client)
            updated, news = model._updated(new, args.forget, refuses_seen=not args.force)
        finish(updated, args, diagnoses=news)


def se(args: Namespace) -> None:
    with rewriting(args.output, [args.model]), connected(args.scheduler) as client:
        asked = {name: vars(args).get(name) for name in ErrorOptions.__annotations__}
        asked |= _spatial(args)
        errors = {name: value for name, value in asked.items() if value is not None}
        model = keeping_clusters(args, load_any(args.model))
        finish(model._with_se(fitted_rows(args, client), errors)[0], args)


def calibrate(args: Namespace) -> None:
    with rewriting(args.output, [args.model]), connected(args.scheduler) as client:
        require_other_file(args.output, files_of(args))
        model = keeping_clusters(args, load_any(args.model))
        is_many = isinstance(model, Models)
        require_compatible({Feature.INTERVALS: "calibrate", Feature.MANY_MODELS: is_many})
        assert isinstance(model, Model)
        fitted, news = calibrated(model._predictor("blank"), new_rows(args, client))
        finish(Model(fitted), args, diagnoses=news)


def merge(args: Namespace) -> None:
    with rewriting(args.output, args.models):
        models = [keeping_clusters(args, load_any(path)) for path in args.models]
        finish(merge_any(models, list(map(printable, args.models))), args)


def plan(args: Namespace) -> None:
    data = files_of(args) if args.data else None
    sizes = args.rows, args.terms, args.nonzeros
    costs = plan_fit(data, args.target, sizes, args.memory, Spec.of(options_of(args, data)))
    print(_json(asdict(costs)) if args.json else format_plan(costs))


def tune(args: Namespace) -> None:
    from lineal._selection.tune import Space, tune_model

    data = _training_data(args)
    space = Space(args.learning_rate, args.batch_size, args.epochs, args.ridge)
    args.ridge = 0.0
    spec = Spec.of(options_of(args, data, SGD(plain=args.plain)))
    fitted = tune_model(data, args.target, spec, space)
    model, trials = Model(fitted), fitted.provenance.trials
    with _followed_by(partial(_report, model, args, data)):
        finish(model, args, {"trials": trials}, format_trials(trials))


_PARQUET = (".parquet", ".pq")


def _output_suffix(args: Namespace) -> str:
    from lineal._sources.formats import could_be_csv

    suffix = Path(args.output or "").suffix.lower()
    if args.output and suffix not in _PARQUET and not could_be_csv(Path(args.output)):
        raise OptionError(f"{args.command} writes CSV or Parquet, not {suffix} files.")
    return suffix


def explain(args: Namespace) -> None:
    from lineal._prediction.explain import Explainer

    data, suffix = files_of(args), _output_suffix(args)
    require_other_file(args.output, data, args.model)
    explainer = Explainer(Model.load(args.model)._predictor(args.unseen))
    new = NewData(data, threads=args.threads, progress=args.progress)
    _write_rows(args, Predictions(explainer, new, args.keep), suffix)


def predict(args: Namespace) -> None:
    data, output, suffix = files_of(args), args.output, _output_suffix(args)
    if args.kind != "prediction" and args.interval is None:
        raise OptionError("--kind needs --interval.")
    model, new, extras = load_any(args.model), new_rows(args), None
    require_other_file(output, data, args.model)
    if args.interval is not None or args.diagnostics:
        flag = "--diagnostics" if args.diagnostics else "--interval"
        require_compatible(
            {Feature.INTERVALS: flag, Feature.MANY_MODELS: isinstance(model, Models)}
        )
        assert isinstance(model, Model)
        statistics = model._row_statistics(Feature.RESIDUAL_CHECKS) if args.diagnostics else None
        interval, weight = None, _one_weight(args, model)
        if args.interval is not None:
            interval = model._interval(args.unseen, args.interval, args.kind, weight)
        extras = Extras(interval, statistics)
        new = new if weight is None else replace(new, weights=None)
    predictions = Predictions(model._scaled(args.unseen, args.scale), new, args.keep, extras)
    _write_rows(args, predictions, suffix)


def _write_rows(args: Namespace, predictions: Predictions, suffix: str) -> None:
    from lineal._sources.writers import as_csv, write_lines, write_parquet

    output = args.output
    with nullcontext(sys.stdout.buffer) if output in (None, "-") else replacing(output) as stream:
        if suffix in _PARQUET:
            write_parquet(stream, predictions.names, predictions)
        else:
            lines = predictions.each(partial(as_csv, stream.isatty()))
            write_lines(stream, predictions.names, lines, for_excel=suffix == ".csv")
    warn(args, predictions.diagnoses)


def _one_weight(args: Namespace, model: Model) -> float | None:
    """Return `--weights` as a number for an interval, unless it is the fitted column's name."""
    column = model._fitted.design.weights
    if args.weights and args.interval is not None and not (column and column.name == args.weights):
        with suppress(ValueError):
            return float(args.weights)
    return None


def score(args: Namespace) -> None:
    scores, diagnoses = load_any(args.model)._scores(new_rows(args), args.unseen, args.scale)
    warn(args, diagnoses)
    if isinstance(scores, Table):
        print(_json(scores.to_dicts()) if args.json else scores)
    else:
        print(_json(scores) if args.json else format_scores(scores))


def export(args: Namespace) -> None:
    from lineal._deploy.sql import Select, select_for

    model = load_any(args.model)
    require_other_file(args.output, args.model)
    warn(args, about_predictions(model._scaled("blank", args.scale)))
    if args.onnx is not None:
        return _export_onnx(model, args)
    if args.table is None:
        raise OptionError("--sql needs --table to name the table that it scores.")
    settings = Select(args.table, args.sql, args.schema, args.column, args.unseen, args.scale)
    select = select_for(model._fits, settings)
    if args.output is not None:
        with replacing(args.output) as stream:
            stream.write(f"{select};\n".encode())
    elif sys.stdout.isatty() and any(line != printable(line) for line in select.split("\n")):
        raise LinealError("A name holds control characters, which a terminal would act on. Use -o.")
    else:
        sys.stdout.buffer.write(f"{select};\n".encode())
    return None


def _export_onnx(model: Model | Models, args: Namespace) -> None:
    refuse({"--table": args.table, "--schema": args.schema}, "--onnx")
    if not (output := args.onnx or args.output):
        raise OptionError("--onnx needs a file to write, named by -o.")
    require_other_file(output, args.model)
    optional("onnx", "Exporting to ONNX")
    from lineal._deploy.onnx import graph_of

    graph = graph_of(model._fits, args.unseen, args.column, args.scale)
    with replacing(output) as stream:
        stream.write(graph.SerializeToString())


@contextmanager
def _followed_by(report: Callable[[], None]) -> Iterator[None]:
    """Write the report even if saving fails. That error stands, as it says where the model is."""
    try:
        yield
    except LinealError:
        try:
            report()
        except LinealError as error:
            say("warning", str(error))
        raise
    report()


def keeping_clusters(args: Namespace, model: _Loaded) -> _Loaded:
    """Return a loaded model. If its file had the clusters' summaries, they are saved again."""
    if any(isinstance(fitted, Fit) and fitted.clusters for fitted in model._fits):
        args.clusters = True
    return model


def _report(
    model: Model | Models,
    args: Namespace,
    data: Scan,
    client: "Client | None" = None,
    kept: Source | None = None,
) -> None:
    if args.report is not None and isinstance(model, Models):
        model._report(args.report, is_shell=True)
    if args.report is None or isinstance(model, Models):
        return
    from lineal._report.page import write_page
    from lineal._report.recipe import command_of
    from lineal._report.survey import survey_rows
    from lineal._sources.locations import find_files

    fitted, survey, notes = model._fitted, None, []
    if not kept and (data.is_database or any(file.size is None for file in find_files(data))):
        note = "A pipe cannot be read again, so the report has no plots of the rows."
        notes = [Code.NOT_SHOWN.saying(note)]
    elif not fitted.is_did:
        new = NewData(kept or data, threads=args.threads, progress=args.progress, client=client)
        survey = survey_rows(fitted, new, with_checks=True, is_shell=True)
    warn(args, notes)
    path, recipe = args.report, command_of(sys.argv[1:])
    write_page(path, fitted, survey, recipe, counts_from_one=True, notes=notes, is_shell=True)


def connected(address: str | None) -> AbstractContextManager["Client | None"]:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise LinealError("--scheduler needs Dask: install lineal with its extra [dask].") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        refusal = f"No Dask scheduler answers at {quote(address)}: {reason(error)}."
        raise LinealError(refusal) from None
    if not client.nthreads():
        say("warning", f"The cluster at {quote(address)} has no workers yet. Waiting for one.")
    return client  # type: ignore[no-any-return]


def files_of(args: Namespace) -> Files:
    # argparse takes the value "--" for the end of the options, and leaves a list of nothing.
    args.na = ["--" if marker == [] else marker for marker in args.na]
    args.comment = "--" if args.comment == [] else args.comment
    names = [field.name for field in fields(Scan) if field.name != "paths"]
    return scan(args.data, **{name: getattr(args, name) for name in names})


def new_rows(args: Namespace, client: "Client | None" = None) -> NewData:
    return NewData(files_of(args), args.target, args.weights, args.threads, args.progress, client)


def fitted_rows(args: Namespace, client: "Client | None" = None) -> NewData:
    """Return the rows of a command that may do without them."""
    if not args.data:
        return NewData(None)
    require_other_file(args.output, files_of(args))
    return new_rows(args, client)


def _training_data(args: Namespace) -> Scan:
    data = files_of(args)
    others = [replace(data, paths=(args.validation,))] if isinstance(args.validation, str) else []
    require_other_file(args.output, data, *others)
    if report := vars(args).get("report"):
        from lineal._report.page import require_page_name

        require_other_file(report, data, *others)
        if args.output and Path(report).resolve() == Path(args.output).resolve():
            raise OptionError("-o and --report name the same file.")
        require_page_name(report)
    return data


def _solver_of(args: Namespace) -> str | Solver:
    """Return the solver with the settings in the arguments, each of which must belong to it."""
    kinds: dict[str, type] = {solver.name: type(solver) for solver in SOLVERS}
    name = "exact" if args.solver == "auto" and args.precision != "auto" else args.solver
    settings = {}
    for field in (field for kind in kinds.values() for field in fields(kind)):
        value = getattr(args, field.name, None)
        if value in (None, "auto") or (field.name != "tol" and value == field.default):
            continue
        owners = [key for key, kind in kinds.items() if hasattr(kind, field.name)]
        if name not in owners:
            flag = "no-" * (value is False) + field.name.replace("_", "-")
            raise OptionError(f"--{flag} needs --solver {' or '.join(owners)}.")
        settings[field.name] = value
    return kinds[name](**settings) if name in kinds and fields(kinds[name]) else str(name)


def options_of(
    args: Namespace, data: Scan | None, solver: Solver | None = None
) -> dict[str, object]:
    # The options for reading come with the files.
    names = FitOptions.__annotations__.keys() - Scan.__annotations__.keys()
    options = {name: value for name, value in vars(args).items() if name in names}
    if data and isinstance(options.get("validation"), str):
        options["validation"] = replace(data, paths=(args.validation,))
    return options | _spatial(args) | {"solver": solver or _solver_of(args)}


def _spatial(args: Namespace) -> dict[str, Conley]:
    lat, lon, km, se = map(vars(args).get, ("lat", "lon", "km", "se"))
    if (lat, lon, km) == (None, None, None):
        return {}
    if str(se or "conley").lower() != "conley":
        raise OptionError("--lat, --lon and --km go with --se conley.")
    return {"se": Conley(lat, lon, args.km)}


def finish(
    model: Model | Models,
    args: Namespace,
    more: dict[str, object] | None = None,
    more_text: str = "",
    diagnoses: Iterable[Diagnosis] | None = None,
) -> None:
    try:
        if getattr(args, "output", None) is not None:
            _save(model, args.output, clusters=vars(args).get("clusters", False))
    finally:
        warn(args, model._diagnoses if diagnoses is None else diagnoses)
        if isinstance(model, Models):
            rows = [row | (more or {}) for row in model.tidy().to_dicts()] if args.json else []
            print(_json(rows) if args.json else f"{model}\n\n{more_text}".rstrip())
        elif args.json:
            print(_json(results(model._fitted, is_shell=True) | (more or {})))
        else:
            print(f"{format_table(model._fitted, is_shell=True)}\n\n{more_text}".rstrip())


def _save(model: Model | Models, output: str, *, clusters: bool) -> None:
    """Save a model. If its file cannot be written, the error names a temporary one that has it."""
    try:
        model.save(output, clusters=clusters)
    except LinealError as error:
        with suppress(OSError, LinealError), ExitStack() as undo:
            handle, spare = mkstemp(".json", "lineal-model-")
            os.close(handle)
            undo.callback(os.remove, spare)
            model.save(spare, clusters=clusters)
            undo.pop_all()
            error.message += f" The model is in {spare} instead."
        raise


def split_names(values: Iterable[str], known: Sequence[str]) -> list[str]:
    """Split each value at the commas that are neither in brackets nor in a known name."""
    names: list[str] = []
    for value in values:
        parts = [""]
        for part in [value] if value in known else value.split(","):
            is_open = sum(map(parts[-1].count, "([")) > sum(map(parts[-1].count, ")]"))
            parts[-1:] = [f"{parts[-1]},{part}"] if is_open else [parts[-1], part]
        names += filter(None, map(str.strip, parts))
    return names


def _json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


def warn(args: Namespace, diagnoses: Iterable[Diagnosis]) -> None:
    for diagnosis in diagnoses:
        if diagnosis.code.label not in args.ignore:
            say("warning", diagnosis.message.shell)


def refuse(options: Mapping[str, object], beside: str) -> None:
    """Refuse the first of those flags that was given, which has no meaning beside that."""
    if flag := next(filter(options.get, options), None):
        raise OptionError(f"{flag} does not go with {beside}.")

"""The commands that ask a saved model, and answer with a table."""

import json
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

from lineal._cli.commands import (
    connected,
    files_of,
    finish,
    given_options,
    refuse,
    solver_of,
    warn,
)
from lineal._diagnosis import Diagnosis
from lineal._errors import OptionError
from lineal._fitted import Fit
from lineal._flow.prepare import Batching
from lineal._formula.arithmetic import as_level
from lineal._inference.path import path_table
from lineal._inference.statistics import tidy
from lineal._inference.terms import unknown
from lineal._inference.wald import Coefficients
from lineal._model import Model
from lineal._models.models import Models, load_any
from lineal._output import rewriting
from lineal._prediction.absorbed import effects_table
from lineal._rows.inputs import NewData, require_other_file
from lineal._sources.batch import level_name
from lineal._spec.spec import Spec
from lineal._table import Table
from lineal._text import printable, quote


def show(given: Namespace) -> None:
    require_other_file(given.output, None, given.model)
    found = load_any(given.model)
    if isinstance(found, Models) and given.key is None:
        return _show_many(found, given)
    refuse({"--stats": given.stats, "--key": given.key and isinstance(found, Model)}, "one model")
    fitted = (_chosen(found, given.key) if isinstance(found, Models) else found)._fitted
    if (name := given.first_stage) is not None:
        stages = fitted.first_stages
        if name not in stages:
            raise unknown("instrumented term", name, stages)
        fitted = stages[name]
    if given.effects or given.path:
        _answer(given, (path_table if given.path else effects_table)(fitted))
    elif given.level is None and (
        given.output is None or (given.key and given.output.endswith(".json"))
    ):
        finish(Model(fitted), given)
    else:
        _answer(given, tidy(fitted, 0.95 if given.level is None else given.level), fitted.diagnoses)
    return None


def _show_many(models: Models, given: Namespace) -> None:
    asked = {"--path": given.path, "--effects": given.effects, "--first-stage": given.first_stage}
    refuse(asked, "many models. Choose one by --key")
    table = (
        models._held.stats(is_shell=True)
        if given.stats
        else models.tidy(0.95 if given.level is None else given.level)
    )
    _answer(given, table._captioned(models._held.heading), models._diagnoses)


def _chosen(models: Models, words: list[str]) -> Model:
    def matches(level: object, word: str) -> bool:
        if isinstance(level, str):
            return level == word.strip()
        return level == as_level(word.strip(), "boolean" if isinstance(level, bool) else "code")

    keys = {key: key if isinstance(key, tuple) else (key,) for key in models}
    words = words if len(words) == len(next(iter(keys.values()))) else ",".join(words).split(",")
    for key, levels in keys.items():
        if len(levels) == len(words) and all(map(matches, levels, words)):
            return models[key]
    raise unknown("key", ",".join(words), (",".join(map(level_name, own)) for own in keys.values()))


def rolling(given: Namespace) -> None:
    from lineal._batched.rolling import Rolling, roll

    require_other_file(given.output, data := files_of(given))
    spec, batching = (
        Spec.of(given_options(given, data, solver_of(given))),
        Batching(given.by, given.on),
    )
    rolled = roll(
        data, given.target, spec, batching, Rolling(given.window, given.min_rows, given.stderr)
    )
    _answer(given, Table(rolled.columns), rolled.diagnoses)


def peek(given: Namespace) -> None:
    from lineal._files.peek import peek

    require_other_file(given.output, data := files_of(given))
    _answer(given, peek(data, given.features, is_shell=True))


def test(given: Namespace) -> None:
    from lineal._inference import hypotheses

    _answer(given, hypotheses.test(_opened(given), given.text))


def estimate(given: Namespace) -> None:
    from lineal._inference import hypotheses

    _answer(given, hypotheses.estimate(_opened(given), given.text, given.level))


def anova(given: Namespace) -> None:
    from lineal._inference.anova import of_models, of_terms

    require_other_file(given.output, None, *given.models)
    models = [Coefficients(_loaded(path)) for path in given.models]
    if len(models) == 1:
        _answer(given, of_terms(models[0], given.type or 1))
    elif given.type:
        raise OptionError("--type is for one model. Several are compared with each other.")
    else:
        _answer(given, *of_models(models, list(map(printable, given.models))))


def margins(given: Namespace) -> None:
    from lineal._prediction import margins

    model = _opened(given)
    columns = _split(given.columns, model.fitted.design.predictor_names) or None
    at: dict[str, list[str]] = {}
    for name, values in _pairs("--at", given.at):
        at.setdefault(name, []).extend(values.split(","))
    _answer(given, *margins.margins(model, _rows(given), columns, at, given.by, given.level))


def check(given: Namespace) -> None:
    from lineal._checks.fitted_rows import check_rows

    _answer(given, check_rows(_opened(given), _rows(given), is_shell=True))


def refit(given: Namespace) -> None:
    from lineal._selection.refit import refit_model

    with rewriting(given.output, [given.model]):
        model = Coefficients(_loaded(given.model))
        names = [span.name for span in model.spans]
        terms, drop = _split(given.terms, names) or None, _split(given.drop, names)
        penalties = {
            k: vars(given)[k]
            for k in ("ridge", "lasso", "bounds", "standardize")
            if vars(given)[k] is not None
        }
        finish(Model(refit_model(model.fitted, terms, drop, penalties)[0]), given)


def select(given: Namespace) -> None:
    from lineal._selection.select import select_model

    with rewriting(given.output, [given.model]):
        settings = given.method, given.criterion, given.max_terms
        finish(Model(select_model(_loaded(given.model), *settings)[0]), given)


def cv(given: Namespace) -> None:
    from lineal._selection.cross_validate import cross_validate

    require_other_file(given.output, data := files_of(given))
    with connected(given.scheduler) as client:
        options = given_options(given, data, solver_of(given)) | {"client": client}
        _answer(given, *cross_validate(data, given.target, options))


def compare(given: Namespace) -> None:
    from lineal._report.paper import side_by_side

    require_other_file(given.output, None, *given.models)
    labels = _split(given.names, ()) or [Path(path).stem for path in given.models]
    if not given.names and len(set(labels)) < len(labels):
        labels = [f"({number})" for number in range(1, len(labels) + 1)]
    if not len(set(labels)) == len(labels) == len(given.models):
        raise OptionError("--names needs a different name for each model.")
    models = dict(zip(labels, map(_loaded, given.models), strict=True))
    names = [name for fitted in models.values() for name in fitted.coefficient_names]
    keep, drop = _split(given.keep, names) or None, _split(given.drop, names)
    _answer(
        given, side_by_side(models, given.stars, keep, drop, dict(_pairs("--rename", given.rename)))
    )


QUESTIONS = {
    f.__name__: f
    for f in (
        show,
        peek,
        test,
        estimate,
        anova,
        margins,
        check,
        refit,
        select,
        cv,
        compare,
        rolling,
    )
}


def _loaded(path: str) -> Fit:
    return Model.load(path)._fitted


def _opened(given: Namespace) -> Coefficients:
    require_other_file(given.output, files_of(given) if "data" in given else None, given.model)
    return Coefficients(_loaded(given.model))


def _rows(given: Namespace) -> NewData:
    return NewData(files_of(given), given.target, given.weights, given.threads, given.progress)


def _split(values: Iterable[str], known: Sequence[str]) -> list[str]:
    """At the commas that are neither in brackets nor in a name."""
    found: list[str] = []
    for value in values:
        parts = [""]
        for part in [value] if value in known else value.split(","):
            is_open = sum(map(parts[-1].count, "([")) > sum(map(parts[-1].count, ")]"))
            parts[-1:] = [f"{parts[-1]},{part}"] if is_open else [parts[-1], part]
        found += filter(None, map(str.strip, parts))
    return found


def _pairs(flag: str, values: Iterable[str]) -> list[tuple[str, str]]:
    for value in values:
        if "=" not in value:
            raise OptionError(f"{flag} takes NAME=VALUE, unlike {quote(value)}.")
    return [(name.strip(), text) for name, _, text in (value.rpartition("=") for value in values)]


def _answer(given: Namespace, table: Table, diagnoses: Iterable[Diagnosis] = ()) -> None:
    warn(given, diagnoses)
    if given.output:
        table.save(given.output)
    if given.json or not given.output:
        print(json.dumps(table.to_dicts(), indent=2) if given.json else table)

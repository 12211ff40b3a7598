"""The model file: versioned JSON with a checksum. docs/model-file.md describes the format."""

import hashlib
import json
import os
from collections import Counter
from dataclasses import asdict, fields, is_dataclass, replace
from typing import Any

import numpy as np

from lineal._data.moments import Moments
from lineal._design.arithmetic import require_arithmetic
from lineal._design.bases import basis_of
from lineal._design.coding import Coding, LevelKey
from lineal._design.design import Design, Factor
from lineal._design.objective import Objective
from lineal._design.settings import MAX_DEGREE
from lineal._design.syntax import (
    Call,
    Chain,
    Constant,
    Node,
    children,
    names_in,
    parse_expression,
    spell,
)
from lineal._design.tally import Tally
from lineal._errors import InputError, LinealError
from lineal._fitted import Curve, Epoch, Fitted
from lineal._native.doubledouble import DD
from lineal._output import local_path, replacing
from lineal._solvers.cg import CG
from lineal._solvers.descent.state import Conjugate, Descent
from lineal._solvers.dual import Dual
from lineal._solvers.exact import Exact
from lineal._solvers.sgd import SGD
from lineal._sources.batch import Field
from lineal._sources.habits import USUAL_HABITS, Habits
from lineal._sources.scan import Fingerprint
from lineal._summary.covariance import Covariance
from lineal._summary.solution import Solution
from lineal._summary.summary import Pairs, Probe, Summary
from lineal._text import printable, reason

FORMAT = "lineal-model"
VERSION = 2
_FIRST_FUNCTIONS = {"log", "log2", "log10", "log1p", "exp", "sqrt", "abs", *"I(+-*/^"}


def save(fitted: Fitted, path: str | os.PathLike[str]) -> None:
    body: dict[str, Any] = {
        "terms": fitted.coefficient_names,
        "penalty": {"ridge": fitted.objective.ridge, "standardize": fitted.objective.standardize},
        "design": _design_to_json(fitted.design),
        "tally": _tally_to_json(fitted.tally),
        "left_out": fitted.left_out,
        "warnings": fitted.warnings,
        "seen": fitted.seen,
        "curve": fitted.curve and asdict(fitted.curve),
    }
    if fitted.summary and fitted.solution:
        body |= {
            "solution": _plain(fitted.solution),
            "se": fitted.se,
            "precision": fitted.solver.precision,
            "robust": _robust_to_json(fitted.covariance),
            "summary": _summary_to_json(fitted.summary),
        }
    elif (key := type(fitted.state).__name__.lower()) in _READERS:
        body[key] = _plain(fitted.state)
    else:
        raise LinealError(f"A model fitted by {fitted.solver.title} cannot be saved.")
    body |= {"trials": fitted.trials} if fitted.trials else {}
    # A model takes the oldest version that holds it, which more releases can open.
    version = 1 if _suits_first_version(fitted, body["design"]) else 2
    document = {"format": FORMAT, "version": version, "checksum": _checksum(body), **body}
    lines = (f' "{key}": {json.dumps(value, allow_nan=False)}' for key, value in document.items())
    with replacing(path) as stream:
        stream.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def _suits_first_version(fitted: Fitted, saved: dict[str, Any]) -> bool:
    design = fitted.design
    return not (
        fitted.se == "hac"
        or {"missing", "habits", "offsets"} & saved.keys()
        or any(field.kind == "duration" for field in design.fields)
        or any({"order", "kind"} & factor.keys() for factor in saved["factors"])
        or any(_is_new(f.expression) for f in (design.target, *design.derived) if f.expression)
    )


def _is_new(node: Node) -> bool:
    match node:
        case Call(sign) | Chain(_, ((sign, _), *_)) if sign not in _FIRST_FUNCTIONS:
            return True
        case Constant(value):
            return not isinstance(value, float)
    return any(map(_is_new, children(node)))


def load(path: str | os.PathLike[str]) -> Fitted:
    name, file = printable(os.fspath(path)), local_path(path)
    try:
        body = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"{name} cannot be read: {reason(error)}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{name} is damaged, or is not a lineal model file: it is not JSON ({reason(error)})."
        ) from None
    if not isinstance(body, dict) or body.pop("format", None) != FORMAT:
        raise InputError(f"{name} is not a lineal model file. Save one with fit -o or Model.save.")
    version, checksum = body.pop("version", None), body.pop("checksum", None)
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"{name} has format version {version}, from a newer lineal. This one reads up to "
            f"version {VERSION}: upgrade lineal."
        )
    if version not in range(1, VERSION + 1) or checksum != _checksum(body):
        raise InputError(f"{name} is damaged: its content does not match its checksum.")
    try:
        return _fitted_from_json(body)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"{name} is damaged: {reason(error)}.") from None


def _checksum(body: dict[str, Any]) -> str:
    """Of the content and not the bytes, so that re-indenting or new line ends do no harm."""
    canonical = json.dumps(body, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def _fitted_from_json(body: dict[str, Any]) -> Fitted:
    coding = Coding(_design_from_json(body["design"]), _tally_from_json(body["tally"]))
    key = next((key for key in _READERS if key in body), "solution")
    fitted = replace(
        _READERS[key](body, coding, Objective(**body["penalty"])),
        left_out=tuple(body["left_out"]),
        warnings=tuple(body["warnings"]),
        seen=tuple(Fingerprint(*file) for file in body["seen"]),
        curve=body["curve"] and Curve(**body["curve"]),
        trials=tuple(body.get("trials", ())),
    )
    if fitted.coefficient_names != body["terms"]:
        raise ValueError("its terms do not follow from its design")
    return fitted


def _exact_from_json(body: dict[str, Any], coding: Coding, objective: Objective) -> Fitted:
    saved = {field.name: body["solution"][field.name] for field in fields(Solution)}
    for name in ("estimates", "aliased", "unit_errors", "vif"):
        dtype = bool if name == "aliased" else float
        saved[name] = np.array(saved[name], dtype).reshape(len(body["terms"]))
    solution, summary = Solution(**saved), _summary_from_json(body["summary"])
    fitted = Exact(body["precision"]).model_of(coding, objective, summary, solution)
    covariance = Covariance(body["se"], solution, fitted.n)
    if robust := body["robust"]:
        meat = None if robust["meat"] is None else np.array(robust["meat"], float)
        covariance = replace(
            covariance,
            meat=meat,
            clusters=robust["clusters"],
            lags=robust.get("lags"),
            is_defined=meat is not None,
        )
    return replace(fitted, covariance=None if body["se"] == "none" else covariance)


def _plain(value: Any) -> Any:
    if isinstance(value, dict) or is_dataclass(value):
        return {
            k: _plain(v) for k, v in (value if isinstance(value, dict) else vars(value)).items()
        }
    return value.tolist() if isinstance(value, np.ndarray) else value


def _design_to_json(design: Design) -> dict[str, Any]:
    factors = dict.fromkeys(factor for term in design.terms for factor in term)
    position = {factor: index for index, factor in enumerate(factors)}
    return (
        {
            "target": _factor_to_json(design.target),
            "factors": [_factor_to_json(factor) for factor in factors],
            "terms": [[position[factor] for factor in term] for term in design.terms],
            "intercept": design.intercept,
            "weights": design.weights,
            "weight_kind": design.weight_kind,
            "cluster": design.clusters,
            "matrix_width": design.matrix_width,
        }
        | ({} if design.missing == "drop" else {"missing": design.missing})
        | ({} if design.habits == USUAL_HABITS else {"habits": design.habits._asdict()})
        | ({"offsets": list(map(_factor_to_json, design.offsets))} if design.offsets else {})
    )


def _design_from_json(saved: dict[str, Any]) -> Design:
    factors = [_factor_from_json(factor) for factor in saved["factors"]]
    return Design(
        (_factor_from_json(saved["target"]),),
        tuple(tuple(factors[index] for index in term) for term in saved["terms"]),
        saved["intercept"],
        saved["weights"] and Field(*saved["weights"]),
        saved["weight_kind"],
        saved["cluster"] and Field(*saved["cluster"]),
        saved["matrix_width"],
        missing=saved.get("missing", "drop"),
        habits=Habits(**{key: _tuples(value) for key, value in saved.get("habits", {}).items()}),
        offsets=tuple(map(_factor_from_json, saved.get("offsets", ()))),
    )


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _factor_to_json(factor: Factor) -> dict[str, Any]:
    return {
        "name": factor.name,
        "columns": factor.columns,
        "expression": factor.expression and spell(factor.expression),
        "degree": factor.degree,
        "baseline": factor.baseline,
        **({"order": factor.order} if factor.order else {}),
        **({"kind": factor.field.kind} if factor.expression and factor.is_category else {}),
    }


def _factor_from_json(saved: dict[str, Any]) -> Factor:
    name, columns = saved["name"], tuple(Field(*column) for column in saved["columns"])
    levels = {"baseline": saved["baseline"], "order": tuple(saved.get("order", ()))}
    if saved["expression"] is None:
        return Factor(name, columns[0], **levels)
    basis, degree = basis_of(expression := parse_expression(saved["expression"])), saved["degree"]
    require_arithmetic(basis.argument if basis else expression)
    is_whole = basis.is_known and basis.width == (degree or 1) if basis else degree <= MAX_DEGREE
    if {*names_in(expression)} != {c.name for c in columns} or not is_whole:
        raise ValueError(f"the factor {name} does not match its expression")
    field = Field(name, saved.get("kind", "derived"))
    return Factor(name, field, expression, columns, degree=degree, **levels)


def _descent_from_json(body: dict[str, Any], coding: Coding, objective: Objective) -> Fitted:
    saved, solver = body["descent"], SGD(**body["descent"]["solver"])
    size, moments = len(saved["beta"]), saved["moments"]
    arrays = (
        np.array(moments[name], float).reshape(size + 1) for name in ("mean", "variance", "peak")
    )
    restored: dict[str, Any] = {
        "solver": solver,
        "keys": _keys_from_json(saved["keys"]),
        "moments": Moments(moments["rows"], moments["weight"], *arrays),
        "beta": np.array(saved["beta"], float),
        "iterate": np.array(saved["iterate"], float).reshape(size),
        "history": tuple(Epoch(*epoch) for epoch in saved["history"]),
    }
    return solver.model_of(coding, objective, Descent(**saved | restored))


def _conjugate_from_json(body: dict[str, Any], coding: Coding, objective: Objective) -> Fitted:
    saved = body["conjugate"]
    restored: dict[str, Any] = {
        "keys": _keys_from_json(saved["keys"]),
        "beta": np.array(saved["beta"], float),
        "spread": np.array(saved["spread"], float).reshape(len(saved["beta"]) + 1),
        "history": tuple(Epoch(*epoch) for epoch in saved["history"]),
    }
    solver = Dual() if saved["is_dual"] else CG()
    return solver.model_of(coding, objective, Conjugate(**saved | restored))


# By the key that holds the solver's answer. For a `Fitted.state`, that is the name of its class.
_READERS = {
    "solution": _exact_from_json,
    "descent": _descent_from_json,
    "conjugate": _conjugate_from_json,
}


def _keys_from_json(saved: list[Any]) -> tuple[LevelKey, ...]:
    return tuple((term, tuple(levels)) for term, levels in saved)


def _robust_to_json(covariance: Covariance | None) -> dict[str, Any] | None:
    if covariance is None or (covariance.meat is None and covariance.is_defined):
        return None
    lags = {} if covariance.lags is None else {"lags": covariance.lags}
    return {"meat": _plain(covariance.meat), "clusters": covariance.clusters, **lags}


def _tally_to_json(tally: Tally) -> dict[str, Any]:
    # JSON keys are text and levels need not be, so counts are lists of pairs.
    levels = {name: list(weights.items()) for name, weights in tally.levels.items()}
    return vars(tally) | {"levels": levels}


def _tally_from_json(saved: dict[str, Any]) -> Tally:
    levels = {name: Counter(dict(weights)) for name, weights in saved["levels"].items()}
    counters: dict[str, Any] = {
        "levels": levels,
        "missing_by_column": Counter(saved["missing_by_column"]),
    }
    return Tally(**saved | counters)


def _summary_to_json(summary: Summary) -> dict[str, Any]:
    pairs = summary.pairs
    return {
        **_plain({"shift": summary.shift, "exponent": summary.exponent, "error": summary.error}),
        "keys": summary.keys,
        "panel": _pair_of_lists(summary.panel),
        "pairs": _plain({"first": pairs.first, "second": pairs.second})
        | _pair_of_lists(pairs.values),
        "probes": [
            {"column": column, "vector": probe.vector.tolist(), "drift": probe.drift}
            | _pair_of_lists(probe.product)
            for column, probe in summary.probes.items()
        ],
    }


def _summary_from_json(saved: dict[str, Any]) -> Summary:
    dense, pairs = len(saved["shift"]), saved["pairs"]
    size, count = dense + len(saved["keys"]), len(pairs["first"])
    return Summary(
        np.array(saved["shift"], float),
        np.array(saved["exponent"], int).reshape(size),
        np.array(saved["error"], float).reshape(size),
        _keys_from_json(saved["keys"]),
        _double_double(saved["panel"], size, dense),
        Pairs(
            np.array(pairs["first"], int),
            np.array(pairs["second"], int).reshape(count),
            _double_double(pairs, count),
        ),
        {
            probe["column"]: Probe(
                np.array(probe["vector"], float), _double_double(probe, size), probe["drift"]
            )
            for probe in saved["probes"]
        },
    )


def _pair_of_lists(values: DD) -> dict[str, Any]:
    return {"hi": values.hi.tolist(), "lo": values.lo.tolist()}


def _double_double(saved: dict[str, Any], *shape: int) -> DD:
    return DD(*(np.array(saved[part], float).reshape(shape) for part in ("hi", "lo")))

"""The model file: versioned JSON with a checksum. docs/model-file.md describes the format."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from lineal._design.coding import Coding
from lineal._design.objective import Bound, Objective
from lineal._errors import InputError, LinealError
from lineal._fitted import Curve, Epoch, Fit, Structure
from lineal._formula.syntax import (
    Call,
    Chain,
    Constant,
    Node,
    children,
)
from lineal._output import local_path, replacing
from lineal._rows.moments import Moments
from lineal._rows.total import T
from lineal._solvers.cg import CG
from lineal._solvers.descent.state import Conjugate, Descent
from lineal._solvers.dual import Dual
from lineal._solvers.exact import Exact
from lineal._solvers.lasso.on_columns import OnColumns
from lineal._solvers.lasso.on_sums import OnSums
from lineal._solvers.lasso.state import Coordinate, model_of
from lineal._solvers.sgd import SGD
from lineal._solvers.stages import evidence_of, keys_of
from lineal._sources.scan import Fingerprint
from lineal._storage.encoding import (
    design_from_json,
    design_to_json,
    keys_from_json,
    plain,
    summary_from_json,
    summary_to_json,
    swept_from_json,
    swept_to_json,
    tally_from_json,
    tally_to_json,
)
from lineal._summary.solution import Solution
from lineal._summary.summary import Summary
from lineal._summary.swept import Swept
from lineal._summary.vcov import Vcov
from lineal._text import printable, reason

FORMAT = "lineal-model"
VERSION = 2
_OF_SOLUTION = [field.name for field in fields(Solution) if field.name != "absorbed"]
_FIRST_FUNCTIONS = {"log", "log2", "log10", "log1p", "exp", "sqrt", "abs", *"I(+-*/^"}


def save(fitted: Fit, path: str | os.PathLike[str]) -> None:
    body = model_to_json(fitted)
    # A model takes the oldest version that holds it, which more releases can open.
    write(body, path, 1 if _suits_first_version(fitted, body["design"]) else 2)


def write(body: dict[str, Any], path: str | os.PathLike[str], version: int = VERSION) -> None:
    document = {"format": FORMAT, "version": version, "checksum": _checksum(body), **body}
    lines = (f' "{key}": {json.dumps(value, allow_nan=False)}' for key, value in document.items())
    with replacing(path) as stream:
        stream.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def model_to_json(fitted: Fit, like: Summary | None = None) -> dict[str, Any]:
    """What its summary shares with `like` is left out."""
    body = _fitted_to_json(fitted, like)
    if structure := fitted.structure:
        read = {
            "design": design_to_json(structure.read.design),
            "tally": tally_to_json(structure.read.tally),
        }
        body["sweep"] = read | {"swept": swept_to_json(structure.swept)}
    return body


def model_from_json(body: dict[str, Any], like: Summary | None = None) -> Fit:
    if "summary" in body:
        body = body | {"summary": summary_from_json(body["summary"], like)}
    return _fitted_from_json(body, body.get("sweep") and _sweep_from_json(body["sweep"]))


def penalty_to_json(objective: Objective) -> dict[str, Any]:
    return _fields(objective, "ridge", "standardize")


def penalty_from_json(saved: dict[str, Any]) -> Objective:
    return replace(Objective(**saved), bounds=tuple(Bound(*own) for own in saved.get("bounds", ())))


def _fitted_to_json(fitted: Fit, like: Summary | None = None) -> dict[str, Any]:
    body: dict[str, Any] = {
        "terms": fitted.coefficient_names,
        "penalty": penalty_to_json(fitted.objective),
        "design": design_to_json(fitted.design),
        "tally": tally_to_json(fitted.tally),
        "left_out": fitted.left_out,
        "warnings": [w if isinstance(w, str) else w.message.shell for w in fitted.warnings],
        "seen": fitted.seen,
        "curve": fitted.curve and _fields(fitted.curve),
    }
    if fitted.summary and fitted.solution:
        body |= {
            "solution": {key: plain(getattr(fitted.solution, key)) for key in _OF_SOLUTION},
            "se": fitted.se,
            "precision": fitted.solver.precision,
            "robust": _robust_to_json(fitted.covariance),
            "summary": summary_to_json(fitted.summary, like),
        }
    elif (key := type(fitted.state).__name__.lower()) in _READERS:
        body[key] = plain(fitted.state)
        body |= {"summary": summary_to_json(fitted.summary, like)} if fitted.summary else {}
    else:
        raise LinealError(f"A model fitted by {fitted.solver.title} cannot be saved.")
    if structure := fitted.structure:
        body["structure"] = {
            **{
                key: getattr(structure, key)
                for key in ("target", "total_norm", "within_norm", "tests")
            },
            "first_stages": [
                [name, _fitted_to_json(one)] for name, one in structure.first_stages.items()
            ],
        }
    return body | {key: value for key in ("trials", "selection") if (value := getattr(fitted, key))}


def _fields(value: Any, *always: str) -> dict[str, Any]:
    """Without those at their defaults, which the first version lacks."""
    pairs = ((field, getattr(value, field.name)) for field in fields(value))
    return {f.name: own for f, own in pairs if own != f.default or f.name in always}


def _suits_first_version(fitted: Fit, saved: dict[str, Any]) -> bool:
    design = fitted.design
    return not (
        fitted.se == "hac"
        or fitted.structure
        or fitted.selection
        or fitted.tally.forgotten
        or not fitted.objective.is_smooth
        or (fitted.curve and fitted.curve.rule != "min")
        or {"missing", "habits", "offsets", "more_clusters"} & saved.keys()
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


def load(path: str | os.PathLike[str]) -> Fit:
    def one(body: dict[str, Any]) -> Fit | None:
        return None if holds_many(body) else model_from_json(body)

    if fitted := read(path, one):
        return fitted
    raise InputError(
        f"{printable(os.fspath(path))} holds many models, and this takes one. "
        "Save one of them: lineal show FILE --key KEY -o ONE.json, or lineal.load(path)[key]."
    )


def holds_many(body: dict[str, Any]) -> bool:
    return "groups" in body or "targets" in body


def read(path: str | os.PathLike[str], convert: Callable[[dict[str, Any]], T]) -> T:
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
        return convert(body)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise InputError(f"{name} is damaged: {reason(error)}.") from None


def _checksum(body: dict[str, Any]) -> str:
    """Of the content and not the bytes, so that re-indenting or new line ends do no harm."""
    canonical = json.dumps(body, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def coding_from_json(saved: dict[str, Any]) -> Coding:
    return Coding(design_from_json(saved["design"]), tally_from_json(saved["tally"]))


def _sweep_from_json(saved: dict[str, Any]) -> tuple[Coding, Swept]:
    return coding_from_json(saved), swept_from_json(saved["swept"])


def _with_structure(fitted: Fit, saved: dict[str, Any], read: Coding, swept: Swept) -> Fit:
    stages = {
        name: _fitted_from_json(one | {"summary": summary_from_json(one["summary"])}, (read, swept))
        for name, one in saved["first_stages"]
    }
    solution = replace(fitted.require_solution("structure"), absorbed=swept.absorbed)
    return replace(
        fitted,
        evidence=evidence_of(fitted.design, swept),
        keys=keys_of(fitted.coding, read, swept),
        solution=solution,
        covariance=fitted.covariance and replace(fitted.covariance, solution=solution),
        structure=replace(Structure(read, swept, **saved), first_stages=stages),
    )


def _fitted_from_json(body: dict[str, Any], sweep: tuple[Coding, Swept] | None) -> Fit:
    """A model and its first stages share one `sweep`. Any summary has been read."""
    coding, objective = coding_from_json(body), penalty_from_json(body["penalty"])
    key = next((key for key in _READERS if key in body), "solution")
    fitted = replace(
        _READERS[key](body, coding, objective),
        left_out=tuple(body["left_out"]),
        warnings=tuple(body["warnings"]),
        seen=tuple(Fingerprint(*file) for file in body["seen"]),
        curve=body["curve"] and Curve(**body["curve"]),
        trials=tuple(body.get("trials", ())),
        selection=body.get("selection"),
    )
    if fitted.coefficient_names != body["terms"]:
        raise ValueError("its terms do not follow from its design")
    return _with_structure(fitted, body["structure"], *sweep) if sweep else fitted


def _exact_from_json(body: dict[str, Any], coding: Coding, objective: Objective) -> Fit:
    saved = {key: body["solution"][key] for key in _OF_SOLUTION}
    for name in ("estimates", "aliased", "unit_errors", "vif"):
        dtype = bool if name == "aliased" else float
        saved[name] = np.array(saved[name], dtype).reshape(len(body["terms"]))
    solution, summary = Solution(**saved), body["summary"]
    fitted = Exact(body["precision"]).model_of(coding, objective, summary, solution)
    covariance = Vcov(body["se"], solution, fitted.n)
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


def _descent_from_json(body: dict[str, Any], coding: Coding, objective: Objective) -> Fit:
    saved, solver = body["descent"], SGD(**body["descent"]["solver"])
    size, moments = len(saved["beta"]), saved["moments"]
    arrays = (
        np.array(moments[name], float).reshape(size + 1) for name in ("mean", "variance", "peak")
    )
    restored: dict[str, Any] = {
        "solver": solver,
        "keys": keys_from_json(saved["keys"]),
        "moments": Moments(moments["rows"], moments["weight"], *arrays),
        "beta": np.array(saved["beta"], float),
        "iterate": np.array(saved["iterate"], float).reshape(size),
        "history": tuple(Epoch(*epoch) for epoch in saved["history"]),
    }
    return solver.model_of(coding, objective, Descent(**saved | restored))


def _conjugate_from_json(body: dict[str, Any], coding: Coding, objective: Objective) -> Fit:
    saved = body["conjugate"]
    restored: dict[str, Any] = {
        "keys": keys_from_json(saved["keys"]),
        "beta": np.array(saved["beta"], float),
        "spread": np.array(saved["spread"], float).reshape(len(saved["beta"]) + 1),
        "history": tuple(Epoch(*epoch) for epoch in saved["history"]),
    }
    solver = Dual() if saved["is_dual"] else CG()
    return solver.model_of(coding, objective, Conjugate(**saved | restored))


def _coordinate_from_json(body: dict[str, Any], coding: Coding, objective: Objective) -> Fit:
    saved, slopes = body["coordinate"], len(body["terms"]) - coding.design.intercept
    sizes = {"estimates": len(body["terms"]), "spreads": slopes + 1, "means": slopes}
    arrays = {key: np.array(saved[key], float).reshape(size) for key, size in sizes.items()}
    end = Coordinate(**saved | arrays | {"keys": keys_from_json(saved["keys"])})
    summary = body.get("summary")
    return model_of(OnSums() if summary else OnColumns(), coding, objective, end, summary)


# By the key that holds the solver's answer. For a `Fit.state`, that is the name of its class.
_READERS = {
    "solution": _exact_from_json,
    "descent": _descent_from_json,
    "conjugate": _conjugate_from_json,
    "coordinate": _coordinate_from_json,
}


def _robust_to_json(covariance: Vcov | None) -> dict[str, Any] | None:
    if covariance is None or (covariance.meat is None and covariance.is_defined):
        return None
    lags = {} if covariance.lags is None else {"lags": covariance.lags}
    return {"meat": plain(covariance.meat), "clusters": covariance.clusters, **lags}

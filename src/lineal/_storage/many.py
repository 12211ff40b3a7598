"""Many models in one model file."""

from collections.abc import Iterable

import numpy as np

from lineal._batched.grouped import Grouped
from lineal._batched.separate import Separate
from lineal._batched.stack import COUNTS, Stack
from lineal._covariance.clustered import Clustered
from lineal._covariance.covariance import Meat
from lineal._fitted import Fit
from lineal._message import Message
from lineal._native.doubledouble import Integers
from lineal._native.stacks import new_stack, record_half, record_places
from lineal._sources.batch import Field
from lineal._spec.options import COVARIANCES
from lineal._storage.encoding import (
    Json,
    coding_from_json,
    coding_to_json,
    keys_from_json,
    packed,
    unpacked,
)
from lineal._storage.fits import (
    diagnoses_from_json,
    diagnoses_to_json,
    files_from_json,
    fit_from_json,
    fit_to_json,
    penalty_from_json,
    penalty_to_json,
)


def targets_to_json(fits: Iterable[Fit]) -> Json:
    saved, like = [], None
    for fitted in fits:
        saved.append(fit_to_json(fitted, like))
        like = fitted.summary
    return {"targets": saved}


def targets_from_json(body: Json) -> list[Fit]:
    fits: list[Fit] = []
    for saved in body["targets"]:
        fits.append(fit_from_json(saved, fits[-1].summary if fits else None))
    return fits


def separate_to_json(separate: Separate) -> Json:
    members = [
        {"key": key, "fit": fit_to_json(member)}
        if isinstance(member, Fit)
        else {"key": key, "refusal": [member.python, member.shell]}
        for key, member in separate.members.items()
    ]
    # The name of a bound on every slope is null, which no key of an object can be.
    options = separate.options and {
        **separate.options,
        "bounds": list(separate.options["bounds"].items()),
    }
    shared = {"by": separate.by, "options": options, "notes": diagnoses_to_json(separate.notes)}
    return shared | {"seen": separate.files, "members": members}


def separate_from_json(body: Json) -> Separate:
    members = {
        tuple(one["key"]): fit_from_json(one["fit"]) if "fit" in one else Message(*one["refusal"])
        for one in body["members"]
    }
    options = body["options"] and body["options"] | {"bounds": dict(body["options"]["bounds"])}
    by, notes = tuple(Field(*column) for column in body["by"]), diagnoses_from_json(body["notes"])
    return Separate(by, members, options, notes, files_from_json(body))


def stacked_to_json(grouped: Grouped) -> Json:
    stack, meat = grouped.stack, grouped.meat
    groups = {
        "labels": list(map(list, grouped.labels)),
        "keys": stack.keys,
        "products": packed(stack.records[np.ix_(grouped.order, _triangles(stack.width))]),
        "counts": packed(grouped.counts),
        "gaps": {name: packed(rows[grouped.order]) for name, rows in stack.gaps.items()},
        "float32": sorted(grouped.float32_columns),
        "se": grouped.covariance.name,
        "meats": meat and packed(meat.matrix),
        "clusters": None if not meat or meat.clusters is None else packed(meat.clusters),
    }
    return {
        "penalty": penalty_to_json(grouped.objective),
        **coding_to_json(grouped.coding),
        "notes": diagnoses_to_json(grouped.notes),
        "seen": grouped.files,
        "groups": groups,
    }


def stacked_from_json(body: Json) -> Grouped:
    coding, saved, meat = coding_from_json(body), body["groups"], None
    (count,), keys = set(map(len, saved["labels"])), keys_from_json(saved["keys"])
    dense = len(coding.design.dense_terms) + 2
    records, places = new_stack(count, dense + len(keys)), _triangles(dense + len(keys))
    records[:, places] = unpacked(saved["products"]).reshape(count, len(places))
    counts = unpacked(saved["counts"]).reshape(count, len(COUNTS))
    gaps = {name: unpacked(rows).reshape(count) for name, rows in saved["gaps"].items()}
    if saved["meats"]:
        size = round((len(meats := unpacked(saved["meats"])) / count) ** 0.5)
        clusters = saved["clusters"] and unpacked(saved["clusters"]).reshape(count)
        meat = Meat(meats.reshape(count, size, size), clusters)
    kinds = {"cluster": Clustered} | {name: kind for kind in COVARIANCES for name in kind.names}
    return Grouped(
        coding,
        penalty_from_json(body["penalty"]),
        Stack(tuple(saved["labels"]), dense, keys, records, counts, gaps),
        kinds[saved["se"]].asked(saved["se"], {}),
        meat,
        diagnoses_from_json(body["notes"]),
        files_from_json(body),
        frozenset(saved["float32"]),
    )


def _triangles(width: int) -> Integers:
    """Return the places of the lower triangle: its high parts, then its low."""
    places = record_places(width)[np.tril_indices(width)]
    return np.append(places, places + record_half(width))

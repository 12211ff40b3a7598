"""Many models in one model file."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from lineal._batched.grouped import Grouped, Robust
from lineal._batched.stack import COUNTS, Stack
from lineal._fitted import Fit
from lineal._native.stacks import new_stack, record_half, record_places
from lineal._sources.scan import Fingerprint
from lineal._storage.encoding import design_to_json, keys_from_json, packed, tally_to_json, unpacked
from lineal._storage.model_file import (
    coding_from_json,
    model_from_json,
    model_to_json,
    penalty_from_json,
    penalty_to_json,
)


def targets_to_json(fits: Iterable[Fit]) -> dict[str, Any]:
    saved, like = [], None
    for fitted in fits:
        saved.append(model_to_json(fitted, like))
        like = fitted.summary
    return {"targets": saved}


def targets_from_json(body: dict[str, Any]) -> list[Fit]:
    fits: list[Fit] = []
    for saved in body["targets"]:
        fits.append(model_from_json(saved, fits[-1].summary if fits else None))
    return fits


def groups_to_json(grouped: Grouped) -> dict[str, Any]:
    stack, robust = grouped.stack, grouped.robust
    groups = {
        "labels": [list(own) for own in grouped.labels],
        "keys": stack.keys,
        "products": packed(stack.records[np.ix_(grouped.order, _triangles(stack.width))]),
        "counts": packed(grouped.counts),
        "se": robust.kind if robust else "classical" if grouped.has_errors else "none",
        "meats": robust and packed(robust.meats),
        "clusters": None if not robust or robust.clusters is None else packed(robust.clusters),
    }
    return {
        "penalty": penalty_to_json(grouped.objective),
        "design": design_to_json(grouped.design),
        "tally": tally_to_json(grouped.coding.tally),
        "warnings": [w if isinstance(w, str) else w.message.shell for w in grouped.warnings],
        "seen": grouped.seen,
        "groups": groups,
    }


def groups_from_json(body: dict[str, Any]) -> Grouped:
    coding, saved, robust = coding_from_json(body), body["groups"], None
    (count,), keys = set(map(len, saved["labels"])), keys_from_json(saved["keys"])
    dense = len(coding.design.dense_terms) + 2
    records, places = new_stack(count, dense + len(keys)), _triangles(dense + len(keys))
    records[:, places] = unpacked(saved["products"]).reshape(count, len(places))
    stack = Stack(
        tuple(saved["labels"]),
        dense,
        keys,
        records,
        unpacked(saved["counts"]).reshape(count, len(COUNTS)),
    )
    if saved["meats"]:
        meats = unpacked(saved["meats"]).reshape(count, -1)
        size = round(meats.shape[1] ** 0.5)
        clusters = saved["clusters"] and unpacked(saved["clusters"]).reshape(count)
        robust = Robust(saved["se"], meats.reshape(count, size, size), clusters)
    seen = tuple(Fingerprint(*file) for file in body["seen"])
    return Grouped(
        coding,
        penalty_from_json(body["penalty"]),
        stack,
        saved["se"] != "none",
        robust,
        tuple(body["warnings"]),
        seen,
    )


def _triangles(width: int) -> Any:
    """The places in a record of the lower triangle, row by row: its high parts, then its low."""
    places = record_places(width)[np.tril_indices(width)]
    return np.append(places, places + record_half(width))

"""Saving and loading."""

import json
import os
import re

import numpy as np
import pandas as pd
import pytest
from support import PENGUINS

import lineal


@pytest.fixture
def saved(tmp_path):
    lineal.fit(PENGUINS, "body_mass_g").save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    "options", [{}, {"ridge": 0.1, "standardize": True}, {"weights": "year", "intercept": False}]
)
def test_a_loaded_model_is_the_same_to_the_bit(options, tmp_path, path):
    frame = pd.read_csv(PENGUINS).assign(big=lambda f: f.bill_depth_mm > 18, constant=0.1)
    frame["twice"] = 2 * frame.bill_length_mm
    model = lineal.fit(frame, "body_mass_g", categorical=["year"][: not options], **options)
    model.save(tmp_path / "a.json")
    loaded = lineal.load(tmp_path / "a.json")
    assert loaded.predict(frame).tobytes() == model.predict(frame).tobytes()
    assert (loaded.to_dict(), str(loaded)) == (model.to_dict(), str(model))
    if "ridge" not in options:
        np.testing.assert_array_equal(loaded.cov(), model.cov())
    loaded.save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()


def test_the_file_does_not_grow_with_the_rows(tmp_path):
    X = np.random.default_rng(0).normal(size=(20_000, 4))
    lineal.fit(X[:, 1:], X[:, 0]).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 4000


def test_reformatting_does_no_harm(saved):
    before = lineal.load(saved).to_dict()
    saved.write_text(json.dumps(json.loads(saved.read_text()), indent=4), newline="\r\n")
    assert lineal.load(saved).to_dict() == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-200], "damaged, or is not a lineal model"),
        (lambda text: "", "not JSON"),
        (lambda text: "[" * 10**5, "not JSON"),
        (lambda text: "[1]", "not a lineal model file"),
        (lambda text: text.replace("84087", "84088"), "does not match its checksum"),
        (lambda text: re.sub(r'"version": \d', '"version": 99', text), "version 99, from a newer"),
    ],
)
def test_damage_is_named(saved, damage, message):
    saved.write_text(damage(saved.read_text()))
    with pytest.raises(lineal.InputError, match=message):
        lineal.load(saved)


def test_a_failed_write_leaves_the_old_file(saved, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(lineal.LinealError, match="No space left"):
        lineal.fit([1, 2, 3], [1, 2, 4]).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]

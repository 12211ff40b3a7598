"""The warning about far values, and the short way for one row."""

import warnings

import numpy as np
import pandas as pd
import pytest

import lineal


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    columns = {"miles": np.linspace(100, 500, 120), "year": rng.uniform(2000, 2010, 120)}
    columns |= {"g": rng.choice(list("pq"), 120), "k": rng.integers(1, 4, 120)}
    columns["on"] = rng.random(120) < 0.5
    return pd.DataFrame(columns | {"y": rng.uniform(1, 2, 120), "y2": rng.random(120)})


def outcome(call, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*arguments).tobytes()
        except lineal.LinealError as error:
            result = str(error)
    return result, [(one.category.code, str(one.message), one.filename) for one in caught]


def far(model, new):
    return [text for code, text, _ in outcome(model.predict, new)[1] if code == "out_of_range"]


FORMULA = "y ~ miles + year"
MODELS = {
    "plain": lambda rows: lineal.fit(rows, formula=FORMULA),
    "derived": lambda rows: lineal.fit(rows, formula="y ~ log(miles) + year | g"),
    "imputed": lambda rows: lineal.fit(rows, formula=FORMULA, missing="impute"),
    "sgd": lambda rows: lineal.fit(rows, formula=FORMULA, solver="sgd"),
    "updated": lambda rows: lineal.fit(rows[:9], formula=FORMULA).update(rows[9:]),
    "merged": lambda rows: lineal.merge(
        [lineal.fit(r, formula=FORMULA) for r in (rows[:9], rows[9:])]
    ),
    "groups": lambda rows: lineal.fit_by(rows, formula=FORMULA, by="g"),
    "separate": lambda rows: lineal.fit_by(rows, formula=FORMULA + " | k", by="g"),
    "targets": lambda rows: lineal.fit(rows, ["y", "y2"], features=["miles", "year"]),
}


@pytest.mark.parametrize("kind", MODELS)
def test_other_units_are_named(rows, tmp_path, kind):
    MODELS[kind](rows).save(tmp_path / "m.json")
    model = lineal.load(tmp_path / "m.json")
    (text,) = far(model, rows.assign(miles=rows.miles * 1609))
    assert "miles" in text
    assert "holds 804500, far outside its range in training (100 to 500)" in text
    assert not far(model, rows.assign(year=rows.year + 30, y=1e9))
    assert not far(model, rows.assign(year=rows.year.mask(rows.k == 1)))


def test_gaps_in_training_do_not_widen_the_range(rows):
    gappy = rows.assign(year=rows.year.mask(rows.k == 1))
    model = lineal.fit(gappy, formula=FORMULA, missing="impute")
    assert not far(model, gappy)
    assert len(far(model, rows.assign(year=rows.year - 2000))) == 1


def test_many_batches_warn_once(rows):
    batches = (rows.assign(miles=rows.miles * scale) for scale in (1, 1000, 2000))
    assert len(far(lineal.fit(rows, formula=FORMULA), batches)) == 1


def test_a_file_without_ranges_never_warns(rows, tmp_path):
    model = lineal.fit(rows, formula=FORMULA)
    model._fitted.tally.ranges.clear()
    model.save(path := tmp_path / "m.json")
    model = lineal.load(path)
    assert not far(model, rows.assign(miles=1e6))
    # The few later rows do not tell the range of them all.
    assert not far(model.update(rows[:3]), rows)
    assert not far(lineal.merge([lineal.fit(rows[:5], formula=FORMULA), model]), rows)


ROW = {"miles": 123.4, "year": 2004, "g": "p", "k": 2, "on": True}
CHANGES = [{}, {"k": 2.0}, {"k": 9}, {"on": 1}, {"other": [1, 2]}, {"other": None}]
CHANGES += [{"miles": v} for v in (-999, 1e6, 600, -1.0, np.nan, np.inf, None, "12", True)]
CHANGES += [{"g": v} for v in (" p", "new", "NA", "", None, 1)]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ miles * g + year + C(k) + on", {}),
        ("log(y) ~ log(miles) + bs(miles, df=4) + offset(year) | g + k", {}),
        ("y ~ miles + year + g", {"missing": "impute", "lasso": 0.01}),
    ],
)
def test_one_row_is_as_in_a_table(rows, formula, options):
    class Columns(dict):
        """Takes the general way."""

    model = lineal.fit(rows, formula=formula, **options)
    for change in CHANGES:
        row = ROW | change
        listed = {name: v if isinstance(v, list) else [v] for name, v in row.items()}
        for unseen in ("blank", "error"):
            expected = outcome(model.predict, Columns(listed), unseen)
            assert outcome(model.predict, row, unseen) == expected, change
            assert outcome(model.predict, listed, unseen) == expected, change

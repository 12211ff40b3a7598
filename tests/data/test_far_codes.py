"""Codes such as -999 stop a fit, unless they are said to be missing or to be values."""

import sqlite3
import warnings
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.sparse import csr_array
from support import run

import lineal
from lineal.sklearn import LinearRegression

pytestmark = pytest.mark.filterwarnings("ignore:Dropped", "ignore:.*with missing values")
FOUND = '"x" holds -999 in 24 rows'


def table(rows=600, code=-999.0, column="x"):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(10, 60, (2, rows))
    y, w = 1 + x + 2 * z + rng.normal(size=rows), rng.uniform(1, 2, rows)
    frame = pd.DataFrame({"x": x, "z": z, "w": w, "g": np.arange(rows) % 4, "y": y})
    frame.loc[rows - 48 :: 2, column] = code
    return frame


def by_hand(frame):
    terms = np.column_stack([np.ones(len(frame)), frame[["x", "z"]]])
    return np.linalg.lstsq(terms, frame["y"].to_numpy(float))[0]


def estimates(model):
    return [model.intercept, *model.coef]


def written(frame, path):
    getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    return path


def query(frame, folder):
    with closing(sqlite3.connect(folder / "a.db")) as database:
        frame.to_sql("t", database, index=False, if_exists="replace")
    return lineal.scan(folder / "a.db", query="SELECT * FROM t")


def on_dask(frame, _):
    import dask.dataframe

    return dask.dataframe.from_pandas(frame, npartitions=3)


SOURCES = {
    "pandas": lambda frame, _: frame,
    "integers": lambda frame, _: frame.astype({"x": "int16"}),
    "dict": lambda frame, _: {name: frame[name].to_numpy() for name in frame},
    "lazy": lambda frame, _: pl.from_pandas(frame).lazy(),
    "iterator": lambda frame, _: (frame[at : at + 7000] for at in range(0, len(frame), 7000)),
    "csv": lambda frame, folder: written(frame, folder / "a.csv"),
    "parquet": lambda frame, folder: written(frame, folder / "a.parquet"),
    "query": query,
    "dask": on_dask,
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_late_codes_stop_a_fit_and_both_ways_lead_on(source, tmp_path):
    frame = table(70_000 if source is SOURCES["pandas"] else 11_000).round()

    def fit(**options):
        return lineal.fit(source(frame, tmp_path), formula="y ~ x + z", **options)

    with pytest.raises(lineal.InputError, match=f"{FOUND}.*10 to 60.* na=-999.* not_na=-999"):
        fit()
    assert estimates(fit(na=-999)) == pytest.approx(by_hand(frame[frame.x > 0]))
    assert estimates(fit(not_na=-999)) == pytest.approx(by_hand(frame))


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lineal.fit, {"solver": "cg"}),
        (lineal.fit, {"solver": "sgd"}),
        (lineal.fit, {"lasso": "cv"}),
        (lineal.fit, {"missing": "impute"}),
        (lineal.fit, {"cluster": "g"}),
        (lineal.fit, {"formula": "y ~ x + z | g"}),
        (lineal.fit, {"formula": "y ~ 1 | g | z ~ x"}),
        (lineal.fit, {"formula": "y ~ log(x) + z"}),
        (lineal.fit, {"formula": "y ~ x:z + C(g)"}),
        (lineal.fit, {"formula": "x ~ z"}),
        (lineal.fit, {"formula": None, "target": ["x", "y"]}),
        (lineal.fit_by, {"by": "g"}),
        (lineal.fit_by, {"by": "g", "solver": "cg"}),
        (lineal.rolling, {"window": 50}),
        (lineal.rolling, {"window": 595, "missing": "impute"}),
        (lineal.cross_validate, {}),
        (lineal.cross_validate, {"folds": "loo"}),
    ],
)
@pytest.mark.filterwarnings("ignore::lineal.LinealWarning")
def test_every_route_stops_and_reads_a_marker_as_a_gap(function, options):
    options = {"formula": "y ~ x + z"} | options
    with pytest.raises(lineal.InputError, match=FOUND):
        function(table(), **options)
    marked, empty = function(table(), na=-999, **options), function(table(code=np.nan), **options)
    assert repr(marked) == repr(empty)
    function(table(), not_na={"x": -999}, **options)


@pytest.mark.parametrize("code", [-999, 9999])
def test_a_code_among_the_weights(code):
    with pytest.raises(lineal.InputError, match=f'"w" holds.* na={code}'):
        lineal.fit(table(code=code, column="w"), formula="y ~ x", weights="w")


def test_a_row_of_weight_zero_is_absent():
    frame = table()
    model = lineal.fit(frame, formula="y ~ x + z", weights=1.0 * (frame.x > 0))
    assert estimates(model) == pytest.approx(by_hand(frame[frame.x > 0]))


RNG = np.random.default_rng(1)
AGES, BITS = RNG.integers(18, 90, 9000), RNG.integers(0, 2, 9000)


def verdicts(values):
    """Return what a fit says of the values, in several orders and batchings."""
    said = set()
    for ordered in (values, np.sort(values), np.sort(values)[::-1]):
        for count in (1, 3):
            parts = np.array_split(ordered, count)
            try:
                lineal.fit([{"x": x, "y": np.cos(np.arange(len(x)))} for x in parts], "y")
                said.add("")
            except lineal.InputError as error:
                said.add(str(error))
    return said


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("lineal._sources.streams.batch_rows", lambda _: 1)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("others", "codes", "way"),
    [
        (AGES, [999], "na=999"),
        (AGES, [997, 998, 999] * 5, "na=[997, 998, 999]"),
        (AGES, [-9] * 5, "na=-9"),
        (AGES, [-999] * 20_000, "na=-999"),
        (np.append(AGES, 99), [-99, 9999], "na=[-99, 9999]"),
        (AGES % 5 + 1, [98, 99] * 9, "na=[98, 99]"),
        (AGES + 1930, [9999], "na=9999"),
        (BITS, [99] * 30, "na=99"),
        (RNG.normal(size=9000).astype("f4"), np.float32([-99.9]), "na=-99.9"),
        (RNG.lognormal(10, 1, 9000), [-999], "na=-999"),
        ([1, 2, 3, 5], [-999], "na=-999"),
    ],
)
def test_far_codes_in_any_order_and_batching(others, codes, way):
    (said,) = verdicts(np.append(others, codes))
    assert f"give {way}." in said


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    "values",
    [
        np.append(RNG.uniform(5, 600, 9000), [999] * 50),
        np.append(RNG.lognormal(6, 1, 2000).clip(0, 7000), [999, 9999]),
        np.append(RNG.geometric(0.3, 9000), 99),
        np.append(RNG.normal(0, 300, 9000).clip(-800), -999),
        np.append(AGES, [97, 98, 99]),
        np.append(AGES % 8 + 950, 999),
        np.append(AGES, 5000),
        np.append(AGES % 5, 98),
        RNG.pareto(1, 9000).round(),
        BITS,
        BITS * 999,
        RNG.choice([5, 10, 999], 9000),
        RNG.choice([99, 199, 999], 9000),
        RNG.choice([-9, 0, 9], 9000),
        np.array([-9, 2, 5, 11, 3, 0]),
    ],
)
def test_ordinary_columns_pass(values):
    assert verdicts(values) == {""}


@pytest.mark.parametrize("options", [{}, {"absorb": "g"}, {"solver": "sgd"}, {"by": "g"}])
def test_an_update_is_judged_by_the_models_rows(options, tmp_path):
    fit = lineal.fit_by if "by" in options else lineal.fit
    frame = table(code=30.0)
    frame["z"] *= 100
    fit(frame, formula="y ~ x + z", **options).save(tmp_path / "m.json")
    model = lineal.load(tmp_path / "m.json")
    with pytest.raises(lineal.InputError, match='"x" holds -999 in 1 row,'):
        model.update(frame[:1].assign(x=-999))
    with pytest.raises(lineal.InputError, match='"t" holds 9999 in 1 row,'):
        model.update(frame[:1].assign(t=9999), "t")
    model.update(frame[:4].assign(z=[1001, 1002, 1003, 9999]))
    model.update(frame[:1].assign(x=-999), not_na=-999).update(frame[:1].assign(x=-999))
    updated = model.update(frame[:2].assign(x=[-999, 20]), na=-999)
    assert np.isnan(updated.predict(frame[:1].assign(x=-999)))


def test_a_model_remembers_its_markers_for_all_data(tmp_path):
    frame = table()
    lineal.fit(frame[:-10], formula="y ~ x + z", na={"x": [-999]}).save(tmp_path / "m.json")
    model, new = lineal.load(tmp_path / "m.json"), frame[-10:]
    assert estimates(model.update(new)) == pytest.approx(by_hand(frame[frame.x > 0]))
    for data in (new, written(new, tmp_path / "a.csv"), new[["x", "z"]].to_numpy()):
        np.testing.assert_array_equal(np.isnan(model.predict(data)), new.x < 0)
    assert model.score(new)["n"] == 5


def test_predictions_and_scores_warn_of_a_far_code():
    frame = table()
    model = lineal.fit(frame[frame.x > 0], formula="y ~ x + z")
    for ask in (model.predict, model.score):
        with pytest.warns(lineal.LinealWarning.of("far_codes"), match='"x" holds -999'):
            ask(frame[-2:-1])
    with warnings.catch_warnings(action="error"):
        model.predict({"x": [99, 500, -10], "z": [1, 2, 3]})
        lineal.fit(frame, formula="y ~ x + z", not_na=-999).predict(frame)


@pytest.mark.parametrize("form", [np.array, csr_array])
@pytest.mark.parametrize("na", [-999, {"x0": -999}])
def test_a_matrix_takes_markers(form, na):
    frame = table()
    X = form(frame[["x", "z"]].to_numpy())
    model = lineal.fit(X, frame["y"].to_numpy(), na=na)
    assert estimates(model) == pytest.approx(by_hand(frame[frame.x > 0]))
    assert X.min() == -999


def test_a_marker_is_no_level():
    frame = table(code=-9, column="g").assign(word=["a", "?", "b"] * 200)
    model = lineal.fit(frame, formula="y ~ C(g) + word", na=[-9, "?"])
    assert model.to_dict()["n"] == ((frame.g >= 0) & (frame.word != "?")).sum()
    assert len(model.coef) == 4


def test_scikit_learns_estimators_take_every_number():
    frame = table()
    model = LinearRegression().fit(frame[["x", "z"]], frame["y"])
    assert [model.intercept_, *model.coef_] == pytest.approx(by_hand(frame))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"na": {"xx": -999}}, "xx"),
        ({"na": -999, "not_na": {"x": -999}}, "both have -999"),
        ({"not_na": "?"}, "only numbers"),
        ({"na": True}, "values such as"),
    ],
)
def test_bad_markers(options, cause):
    with pytest.raises(lineal.InputError, match=cause):
        lineal.fit(table(), "y", **options)


def test_in_the_shell(tmp_path):
    command = "fit", "-", "-y", "y", "--json"
    refused = run(*command, stdin=table().to_csv(index=False))
    assert "give --na -999. If it is a value, give --not-na -999." in refused.stderr
    file = written(table().assign(z=table(code=9999).x[::-1].to_numpy()), tmp_path / "a.parquet")
    done = run("fit", file, *command[2:], "--na", "x=-999", "--not-na", "9999")
    assert '"n": 576,' in done.stdout

"""A table with every type of column gives one model, and one set of predictions, from anywhere."""

import uuid
from decimal import Decimal

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lineal

NUMBERS = ["real", "single", "whole", "money", "day", "moment"]
CATEGORIES = ["word", "truth", "declared", "code", "id", "uuid", "region"]
FORMULA = "y ~ " + " + ".join([*NUMBERS, *(f"C({name})" for name in CATEGORIES)])


def draw(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(150, 400))

    def pick(*values):
        return [values[at] for at in rng.integers(0, len(values), rows)]

    def holed(values, dtype):
        return pd.Series(values, dtype=dtype).mask(rng.random(rows) < 0.02)

    seconds = pd.to_timedelta(rng.integers(0, 10**8, rows), "s")
    return pd.DataFrame(
        {
            "row": np.arange(rows),
            "real": holed(rng.normal(size=rows).round(6) * 10.0 ** rng.integers(0, 6), float),
            "single": (rng.integers(-999, 999, rows) / 8).astype(np.float32),
            "whole": holed(rng.integers(-(10**9), 10**9, rows), "Int64"),
            "money": [Decimal(int(cents)).scaleb(-2) for cents in rng.integers(0, 10**6, rows)],
            "day": (pd.Timestamp("1965-01-01") + 9 * seconds).date,
            "moment": pd.Timestamp("2020-01-01") + seconds[::-1],
            "word": holed(pick("Na", "é", 'a "b", c', "x\ny", "4"), "str"),
            "truth": holed(pick(True, False), "boolean"),
            "declared": pd.Categorical(pick("low", "mid", "high")),
            "code": pd.Categorical(pick(2, 10, 30)),
            "id": np.array(pick(2**63, 2**63 + 1, 2**64 - 1), np.uint64),
            "uuid": pick(*(str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(3))),
            "region": pick("EU", "North America", "a/b"),
            "y": rng.normal(size=rows).round(6),
        }
    )


def written(name, save):
    def source(frame, folder):
        save(frame, folder / name)
        return folder / name

    return source


def halves(frame, folder):
    frame[:77].to_csv(folder / "a.csv", index=False)
    frame[77:].iloc[:, ::-1].to_parquet(folder / "b.parquet")
    return folder / "*"


def merged(frame, _):
    left = dd.from_pandas(frame[["row", "y"]], 3)
    return left.merge(dd.from_pandas(frame.drop(columns="y").astype({"money": float}), 4), on="row")


def json_lines(frame, path):
    plain = frame.astype({"money": float, "day": str, "moment": str})
    plain.to_json(path, orient="records", lines=True)


SOURCES = {
    "pandas": lambda frame, _: frame,
    "objects": lambda frame, _: frame.astype(object),
    "dict": lambda frame, _: frame.to_dict("list"),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "lazy polars": lambda frame, _: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
    "duckdb": lambda frame, _: duckdb.from_arrow(pa.Table.from_pandas(frame)),
    "batches": lambda frame, _: [frame[:1], frame[1:90], frame[90:]],
    "csv": written("t.csv", lambda frame, path: frame.to_csv(path, index=False)),
    "tsv.gz": written("t.tsv.gz", lambda frame, path: frame.to_csv(path, sep="\t", index=False)),
    "json lines": written("t.jsonl", json_lines),
    "xlsx": written("t.xlsx", lambda f, path: f.astype({"id": str}).to_excel(path, index=False)),
    "parquet": written("t.parquet", pd.DataFrame.to_parquet),
    "feather": written("t.arrow", pd.DataFrame.to_feather),
    "partitions": written(
        "t", lambda f, path: f.to_parquet(path, partition_cols=["region", "code"])
    ),
    "two formats": halves,
    "dask after a merge": merged,
}


def truth(frame):
    """Least squares by NumPy, on standardised numbers and dummies."""
    used = frame.dropna()
    days = {
        n: (pd.to_datetime(used[n]) - pd.Timestamp(0)) / pd.Timedelta("1D") for n in NUMBERS[-2:]
    }
    numbers = used.assign(**days)[NUMBERS].astype(float)
    dummies = pd.get_dummies(used[CATEGORIES].astype(str), dtype=float)
    matrix = np.hstack([(numbers - numbers.mean()) / numbers.std(), dummies])
    solution = np.linalg.lstsq(matrix, used.y, rcond=1e-10)[0]
    fitted = pd.Series(matrix @ solution, used.index).reindex(frame.index)
    return solution[: len(NUMBERS)] / numbers.std().to_numpy(), fitted.to_numpy()


@pytest.mark.parametrize(("seed", "source"), list(enumerate(SOURCES)))
def test_the_same_model_and_predictions(source, seed, tmp_path):
    frame = draw(seed)
    data, (slopes, fitted) = SOURCES[source](frame, tmp_path), truth(frame)
    model, reference = lineal.fit(data, formula=FORMULA), lineal.fit(frame, formula=FORMULA)
    assert model.terms == reference.terms
    np.testing.assert_allclose(model.coef[: len(NUMBERS)], slopes, rtol=1e-7)
    np.testing.assert_allclose(model.predict(frame), fitted, atol=1e-8)
    # Partitions and shuffles give the rows in another order.
    np.testing.assert_allclose(
        np.sort(np.asarray(reference.predict(data))), np.sort(fitted), atol=1e-8
    )
    assert reference.update(data).terms == reference.terms

"""Real data, against R's lm and sandwich."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import REFERENCE, column, reference_cases

import lineal

CASES = reference_cases("r/expected.json")
PER_TERM = ("stderr", "t", "p", "conf_low", "conf_high")
MEASURES = ("n", "n_missing", "df_resid", "rank", "sigma", "r2", "adj_r2", "f", "f_p")
DIAGNOSTICS = ("leverage", "student_resid", "standard_resid", "cooks_distance")


def sliced(frame):
    """Pieces too short to fit alone, and then a few long ones."""
    edges = [*range(0, 35, 7), *range(35, len(frame), 150), len(frame)]
    return [frame[start:stop] for start, stop in pairwise(edges) if start < len(frame)]


def as_files(file, folder):
    header, *lines = file.read_text().splitlines(keepends=True)
    for number, piece in enumerate(sliced(lines)):
        (folder / f"{number:03}.csv").write_text("".join([header, *piece]))
    return folder / "*.csv"


READERS = {
    "file": lambda file, _: file,
    "pandas": lambda file, _: pd.read_csv(file),
    "polars": lambda file, _: pl.read_csv(file, infer_schema_length=None),
    "small files": as_files,
    "pandas batches": lambda file, _: sliced(pd.read_csv(file)),
    "polars batches": lambda file, _: sliced(pl.read_csv(file, infer_schema_length=None)),
}


def assert_close(found, expected):
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), rtol=1e-8)


def assert_classical(model, case):
    found = model.to_dict()
    names = [row["term"].replace("[", "").replace("]", "") for row in found["coefficients"]]
    assert names == case["terms"]
    assert_close(column(model, "estimate"), case["coef"])
    for key in PER_TERM:
        assert_close(column(model, key), case[key])
    for key in (*MEASURES, "loglik", "aic", "bic"):
        assert_close(found[key], case[key])


@pytest.mark.parametrize("case", [c for c in CASES if c.marks or c.values[0]["features"]])
def test_by_features(case, path):
    options = {key: case[key] for key in ("features", "weights", "intercept")}
    assert_classical(lineal.fit(REFERENCE / "r" / case["file"], case["target"], **options), case)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("case", CASES)
def test_every_field(case, reader, tmp_path):
    data = READERS[reader](REFERENCE / "r" / case["file"], tmp_path)

    def fit(**options):
        return lineal.fit(data, formula=case["formula"], weights=case["weights"], **options)

    model = fit()
    assert_classical(model, case)
    assert model._fitted.tally.zero_weight_rows == case["n_zero_weight"]
    for kind in ("hc0", "hc1", "hc2", "hc3"):
        assert_close(column(fit(se=kind), "stderr"), case[f"{kind}_stderr"])
    if cluster := case["cluster"]:
        clustered = fit(cluster=cluster["column"])
        assert_close(column(clustered, "stderr"), cluster["stderr"])
        assert clustered.to_dict()["n_clusters"] == cluster["n_clusters"]

    rows, index = case["rows"], case["rows"]["index"]
    assert_close(model.predict(data)[index], rows["fitted"])
    for kind, prefix in (("confidence", "conf"), ("prediction", "pred")):
        low, high = model.predict_interval(data, kind=kind)
        assert_close([low[index], high[index]], [rows[f"{prefix}_low"], rows[f"{prefix}_high"]])
    diagnostics = model.diagnostics(data).take(index)
    for key in DIAGNOSTICS:
        assert_close(diagnostics[key].to_pylist(), rows[key])

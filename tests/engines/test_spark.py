import numpy as np
import pandas as pd
import pytest
import rational
from numpy.testing import assert_allclose

import lineal

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"a.b`": RNG.normal(1e6, 1, 900), "x": RNG.normal(size=900), "firm": RNG.integers(30, size=900)}
)
FRAME["g"], FRAME["w"] = np.sort(RNG.choice(list("pqr"), 900)), RNG.random(900)
FRAME["y"] = FRAME["a.b`"] + FRAME.x * (FRAME.g == "q") + RNG.normal(size=900)
FRAME.loc[[5, 700], "x"] = np.nan


@pytest.fixture(scope="module")
def frame(spark):
    return spark.createDataFrame(FRAME)


def test_the_fit_is_exact_though_a_task_is_tried_twice(frame):
    def failing_once(batches):
        from pyspark import TaskContext

        yield from batches
        if (task := TaskContext.get()).partitionId() == 1 and not task.attemptNumber():
            raise OSError("The disk is gone.")

    plain = frame.toDF(*"axfgwy")
    model, complete = (
        lineal.fit(plain.mapInArrow(failing_once, plain.schema), "y", features=["a", "x"]),
        FRAME.dropna(),
    )
    assert (model.stats.n, model.stats.n_missing) == (898, 2)
    assert (
        rational.slope_digits(model.coef, rational.solve(complete[["a.b`", "x"]], complete.y))
        >= model.digits
        >= 10
    )


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lineal.fit, {"target": "y", "cluster": "firm", "weights": "w"}),
        (lineal.fit, {"formula": "y ~ x * g", "lasso": "cv", "missing": "impute"}),
        (lineal.fit_by, {"formula": "y ~ x + g", "by": "firm", "se": "hc1"}),
    ],
    ids=["clustered", "lasso", "groups"],
)
def test_threads_give_the_same(frame, function, options):
    found, wanted = (function(data, **options).tidy() for data in (frame, FRAME))
    for key in ("estimate", "stderr"):
        assert_allclose(found[key], wanted[key], rtol=1e-7)


def test_predictions_are_a_lazy_frame(frame):
    model = lineal.fit(FRAME, "y")
    found = model.predict(frame)
    assert found.columns == [*FRAME, "prediction"]
    assert_allclose(
        np.array([row.prediction for row in found.collect()], float), model.predict(FRAME)
    )
    with pytest.raises(lineal.InputError, match="no column"):
        model.predict(frame.drop("x"))


def test_errors_name_their_cause(frame):
    for options, cause in (
        ({"target": "y", "missing": "error"}, 'partition 0, row 5: "x" is missing'),
        ({"target": frame.y}, "by its name"),
        ({"target": "y", "solver": "cg"}, "Spark frame"),
    ):
        with pytest.raises(lineal.InputError, match=cause):
            lineal.fit(frame, **options)

"""Small, wide, many-target and text fits, as lineal's time over scikit-learn's."""

import math
import os
from functools import partial
from pathlib import Path

import measure
import numpy as np
import problems
from sklearn import linear_model

import lineal
import lineal.sklearn
from lineal._rows import watched

ESTIMATORS = ("LinearRegression", "Ridge", "RidgeCV")
# Rows, columns and targets.
SHAPES = [
    (100, 5, 1),
    (442, 10, 1),
    (5_000, 20, 1),
    (1_000, 100, 1),
    (500, 400, 1),
    (100, 500, 1),
    (5_000, 768, 1),
    (200, 5_000, 1),
    (1_000, 20, 50),
    (5_000, 128, 100),
    (50_000, 256, 200),
]
# Documents, and the most words to keep.
TEXTS = [(2_000, 500), (5_000, 1_000), (1_000, None), (5_000, None), (10_000, None)]
RANDOM_SHAPES, MOST_VALUES, SLOW_WORK = 24, 1e7, 2e9
PENGUINS = Path(__file__).parent.parent / "examples" / "penguins.csv"


def coefficients(library, name, X, y):
    fitted = getattr(library, name)().fit(X, y)
    return fitted.coef_, getattr(fitted, "alpha_", getattr(fitted, "alpha", 0.0))


def by_function(X, y, alpha):
    return lineal.fit(X, y, ridge=alpha / X.shape[0]).coef, alpha


def timed(name, X, y):
    """scikit-learn's seconds, over the estimator's and over `fit`'s; and both tools' errors."""
    calls = {
        "rival": partial(coefficients, linear_model, name, X, y),
        "estimator": partial(coefficients, lineal.sklearn, name, X, y),
    }
    if y.ndim == 1 and name != "RidgeCV":
        calls["fit"] = partial(by_function, X, y, float(name == "Ridge"))
    is_slow = not hasattr(X, "tocsr") and X.size * min(X.shape) > SLOW_WORK
    best, found = measure.side_by_side(calls, 1 if is_slow else 4, pause=0.1)
    first, alpha = y.reshape(len(y), -1)[:, 0], found["estimator"][1]
    truth = problems.ridge_slopes(X, first, alpha)
    errors = [problems.error(np.atleast_2d(found[n][0])[0], truth) for n in ("estimator", "rival")]
    ratios = [best["rival"] / best.get(tool, math.nan) for tool in ("estimator", "fit")]
    return best["rival"], *ratios, *errors


def print_table(cases, names=ESTIMATORS):
    print(f"\n| Data | {' | '.join(names)} | Error | scikit-learn's |")
    print(f"| --- |{' ---: |' * (len(names) + 2)}")
    ratios = []
    for label, X, y in cases:
        found = [timed(name, X, y) for name in names]
        cells = [
            f"{own:.2f}" + f" ({fit:.2f})" * (fit == fit) + f" of {seconds * 1e3:,.1f} ms"
            for seconds, own, fit, *_ in found
        ]
        cells += [f"{max(row[at] for row in found):.0e}" for at in (3, 4)]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)
        ratios += [row[1] for row in found]
    print(f"\nGeometric mean {math.exp(np.log(ratios).mean()):.2f}, least {min(ratios):.2f}.")


def arrays(shapes):
    for rows, columns, targets in shapes:
        X, y = problems.dense(rows, columns)
        if targets > 1:
            rng = np.random.default_rng(1)
            y = X @ rng.standard_normal((columns, targets)) + rng.standard_normal((rows, targets))
        yield f"{rows:,} × {columns:,}" + f" × {targets}" * (targets > 1), X, y


def table():
    print_table(arrays(SHAPES))


def random_shapes():
    """Evenly on a log scale. SEED in the environment draws others."""
    rng, shapes = np.random.default_rng(int(os.environ.get("SEED", 0))), []
    while len(shapes) < RANDOM_SHAPES:
        rows, columns = np.exp(rng.uniform(np.log([20, 2]), np.log([200_000, 5_000]))).astype(int)
        shapes += [(int(rows), int(columns), 1)] * int(rows * columns <= MOST_VALUES)
    print_table(arrays(sorted(shapes)))


def text():
    matrices = (problems.tfidf(*size) for size in TEXTS)
    cases = ((f"TF-IDF, {X.shape[0]:,} × {X.shape[1]:,}", X, y) for X, y in matrices)
    print_table(cases, ["Ridge"])


def embeddings(rows=1_400, columns=768, targets=10):
    """Ten targets on independent columns, and on correlated float32 ones, with `predict`."""
    import pandas as pd

    rng = np.random.default_rng(0)
    plain = rng.standard_normal((rows, columns))
    turn = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    correlated = (plain * np.geomspace(1, 1e-2, columns) @ turn + 0.3).astype(np.float32)
    for label, X in (("independent", plain), ("correlated float32", correlated)):
        Y = X @ rng.standard_normal((columns, targets)) + rng.standard_normal((rows, targets))
        truth = problems.ridge_slopes(X.astype(float), Y[:, 0], 0.0)
        centred = X - X.mean(axis=0, dtype=float)
        for kind, data in (("matrix", X), ("frame", pd.DataFrame(X).add_prefix("x"))):
            work = f"{rows:,} × {columns} × {targets}, {label}, {kind}"
            fits = {
                "lineal": partial(lineal.fit, data, Y),
                "scikit-learn": lambda data=data, Y=Y: linear_model.LinearRegression().fit(data, Y),
            }
            best, models = measure.side_by_side(fits, 3, pause=0.1)
            slopes = models["lineal"][0].coef, models["scikit-learn"].coef_[0]
            for name, coef in zip(fits, slopes, strict=True):
                error = problems.error(coef, truth)
                measure.print_row(work, name, best[name], best["lineal"], None, error)
            calls = {name: partial(model.predict, data) for name, model in models.items()}
            best, values = measure.side_by_side(calls, 3, pause=0.1)
            for name in calls:
                error = problems.error(values[name][:, 0], centred @ truth + Y[:, 0].mean())
                measure.print_row(f"{work}, predict", name, best[name], best["lineal"], None, error)


def ways():
    """The estimator's time over `fit`'s, on the same data. The error is their gap."""
    import pandas as pd

    shapes = [(100, 5, 1), (100, 5, 3), (200_000, 20, 1), (1_400, 768, 10), (200, 3_000, 1)]
    for label, X, y in arrays(shapes):
        frame = pd.DataFrame(X).add_prefix("x")
        for kind, data in (("matrix", X), ("float32", X.astype(np.float32)), ("frame", frame)):
            calls = {
                "lineal": partial(lineal.fit, data, y, ridge=1 / len(X), standardize=False),
                "its Ridge": partial(lineal.sklearn.Ridge().fit, data, y),
            }
            best, fits = measure.side_by_side(calls, 3, pause=0.02)
            model = fits["lineal"][0] if y.ndim > 1 else fits["lineal"]
            error = problems.error(model.coef, np.atleast_2d(fits["its Ridge"].coef_)[0])
            seconds = best["its Ridge"], best["lineal"]
            measure.print_row(f"{label}, {kind}", "its Ridge", *seconds, None, error)


def formula():
    """The error is the largest relative gap to statsmodels."""
    import pandas as pd
    import statsmodels.formula.api as smf

    birds, model = pd.read_csv(PENGUINS), "body_mass_g ~ flipper_length_mm + species + sex"
    truth = np.sort(smf.ols(model, birds).fit().params[1:])
    calls = {
        "lineal": lambda: lineal.fit(birds, formula=model).coef,
        "statsmodels": lambda: smf.ols(model, birds).fit().params[1:],
    }
    measure.compare(
        "A formula on 344 rows", calls, lambda found: np.abs(np.sort(found) / truth - 1).max(), 9
    )


def new_rows():
    """`predict` of one row from a dict; and of many, with and without the check of their ranges."""
    rng = np.random.default_rng(0)
    rows = {f"x{at}": rng.standard_normal(10**6) for at in range(10)}
    rows["g"] = np.array(list("abcde"), object)[rng.integers(0, 5, 10**6)]
    target = rng.standard_normal(10**6)
    for names in (["x0", "g"], list(rows)):
        row = {name: rows[name][:1].tolist() for name in names}
        model = lineal.fit({name: rows[name] for name in names}, target)
        best, _ = measure.side_by_side({"row": partial(model.predict, row)}, pause=0)
        print(f"One row of {len(names)} columns: {best['row'] * 1e3:.3f} ms")
    del rows["g"]
    model, check = lineal.fit(rows, target), watched.about_far_values

    def predicted(some, judge):
        watched.about_far_values = judge
        return model.predict(some)

    for count in (10**3, 10**6):
        some = {name: values[:count] for name, values in rows.items()}
        judges = {"without": lambda *_: (), "with": check}
        calls = {name: partial(predicted, some, judge) for name, judge in judges.items()}
        best, _ = measure.side_by_side(calls, 15, pause=0)
        print(f"{count:,} rows: the check adds {best['with'] / best['without'] - 1:.1%}")

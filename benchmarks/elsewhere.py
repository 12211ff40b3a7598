"""Data on Spark and in PostgreSQL. The error is the largest gap to the fit on threads."""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import measure
import numpy as np
import polars as pl

import lineal

sys.path.append(str(Path(__file__).parents[1] / "tests"))

_BY_PANDAS = """
import sys, pandas, psycopg, warnings
from sklearn.linear_model import LinearRegression
warnings.simplefilter("ignore")
rows = pandas.read_sql(sys.argv[2], psycopg.connect(sys.argv[1]))
print(*LinearRegression().fit(rows.drop(columns="y"), rows.y).coef_)
"""
_BY_LINEAL = (
    "import sys, lineal; print(*lineal.fit(lineal.scan(sys.argv[1], query=sys.argv[2]), 'y').coef)"
)


def rows_of(count, width, seed):
    X = np.random.default_rng(seed).standard_normal((count, width + 1))
    return pl.DataFrame(X[:, 1:], [f"x{at}" for at in range(width)]).with_columns(y=X.sum(axis=1))


def gap(found, wanted):
    return np.abs(found - wanted).max() / np.abs(wanted).max()


def on_spark():
    """MB is that of the driver's Python."""
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression
    from servers import start_spark

    def by_mllib(frame):
        assembled = VectorAssembler(inputCols=frame.columns[:-1], outputCol="features").transform(
            frame
        )
        return LinearRegression(labelCol="y", solver="normal").fit(assembled).coefficients.toArray()

    with (
        tempfile.TemporaryDirectory() as folder,
        start_spark("local[2]", **{"spark.driver.memory": "4g"}) as spark,
    ):
        spark.sparkContext.setLogLevel("ERROR")
        files = [f"{folder}/{at}.parquet" for at in range(10)]
        for seed, file in enumerate(files):
            rows_of(2_000_000, 20, seed).write_parquet(file)
        for count in (1, 10):
            frame, wanted = spark.read.parquet(*files[:count]), lineal.fit(files[:count], "y").coef
            calls = {
                "lineal": lambda frame=frame: lineal.fit(frame, "y").coef,
                "MLlib": lambda frame=frame: by_mllib(frame),
            }
            found = {name: [measure.once(call) for _ in range(2)] for name, call in calls.items()}
            best = {name: min(runs, key=lambda run: run[0]) for name, runs in found.items()}
            for name, (seconds, megabytes, slopes) in best.items():
                work = f"Spark, {2 * count},000,000 × 20"
                measure.print_row(
                    work, name, seconds, best["lineal"][0], megabytes, gap(slopes, wanted)
                )


def from_postgres():
    """Whole processes."""
    from adbc_driver_postgresql import dbapi
    from servers import serve_postgres

    rows = rows_of(5_000_000, 10, 0)
    with contextmanager(serve_postgres)() as url:
        with dbapi.connect(url, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest("long", rows.to_arrow())
            cursor.adbc_ingest("short", rows[:500_000].to_arrow())
            cursor.execute("VACUUM")
        for table, count in (("short", 500_000), ("long", len(rows))):
            programs = {"lineal": _BY_LINEAL, "pandas + scikit-learn": _BY_PANDAS}
            commands = {
                name: [sys.executable, "-c", code, url, f"SELECT * FROM {table}"]
                for name, code in programs.items()
            }
            found, wanted = measure.processes(commands, 2), lineal.fit(rows[:count], "y").coef
            for name, (seconds, peak, output) in found.items():
                error = gap(np.array(output.split(), float), wanted)
                measure.print_row(
                    f"PostgreSQL, {count:,} × 10", name, seconds, found["lineal"][0], peak, error
                )

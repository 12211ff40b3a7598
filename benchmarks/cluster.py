"""Two single-threaded workers on loopback, beside two threads and beside Dask's own lstsq."""

import shutil
from functools import partial
from unittest.mock import patch

import dask.array as da
import measure
import numpy as np
import problems
import pyarrow as pa
import pyarrow.parquet as pq
from dask import delayed
from distributed import Client, LocalCluster, wait

import lineal
from lineal._engines import dask as engine

FILE_ROWS, FILES, COLUMNS = 1_000_000, 20, 50


def write_files():
    """The files hold the same rows, so any number of them has the solution of one."""
    X, y = problems.dense(FILE_ROWS, COLUMNS)
    folder = problems.FOLDER / "cluster"
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:02}.parquet" for number in range(FILES)]
    table = pa.table({f"x{j}": X[:, j] for j in range(COLUMNS)} | {"y": y})
    pq.write_table(table, paths[0], row_group_size=250_000, use_dictionary=False)
    for path in paths[1:]:
        shutil.copy(paths[0], path)
    return paths, problems.true_slopes(X, y)


def traffic(client, paths):
    """Seconds, the client's extra megabytes, and the bytes sent to and from a part's task."""
    import cloudpickle

    sent, make = [], engine._tasks

    def counting(parts, function):
        sent.extend((len(cloudpickle.dumps(part)), function, part) for part in parts)
        return make(parts, function)

    fit = partial(lineal.fit, paths, "y", client=client)
    seconds, megabytes, _ = measure.once(fit)
    with patch.object(engine, "_tasks", counting):
        fit()
    size, function, part = max(sent, key=lambda entry: entry[0])
    return seconds, megabytes, len(sent), size, len(cloudpickle.dumps(function(part)))


def read_columns(path, group):
    table = pq.ParquetFile(path).read_row_group(group)
    return np.column_stack([column.to_numpy() for column in table.columns])


def beside_lstsq(paths):
    blocks = [delayed(read_columns)(path, group) for path in paths for group in range(4)]
    shape = FILE_ROWS // 4, COLUMNS + 1
    lazy = da.concatenate([da.from_delayed(block, shape, float) for block in blocks])
    wait(held := lazy.persist())
    X, y = held[:, :-1], held[:, -1]
    # lstsq fits no intercept, so neither does lineal here.
    calls = {
        "lineal": lambda: lineal.fit(X, y, intercept=False).coef,
        "dask.array.linalg.lstsq": lambda: da.linalg.lstsq(X, y)[0].compute(),
    }
    truth = problems.true_slopes(*problems.dense(FILE_ROWS, COLUMNS), intercept=False)
    work = "The same, a Dask array in the workers' memory"
    measure.compare(work, calls, partial(problems.error, truth=truth), rounds=1)


def run(with_lstsq=True):
    paths, truth = write_files()
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        measure.print_heading()
        calls = {
            "lineal": lambda: lineal.fit(paths, "y", threads=2).coef,
            "lineal on two workers": lambda: lineal.fit(paths, "y", client=client).coef,
        }
        error = partial(problems.error, truth=truth)
        measure.compare("20,000,000 × 50, Parquet", calls, error)

        print("\n| Rows | Seconds | Client's extra MB | Parts | Bytes to a part | Bytes from it |")
        print("|" + " ---: |" * 6)
        for count in (2, FILES):
            seconds, *others = traffic(client, paths[:count])
            cells = " | ".join(f"{value:z,.0f}" for value in others)
            print(f"| {count * FILE_ROWS:,} | {seconds:.2f} | {cells} |", flush=True)
        if with_lstsq:
            measure.print_heading()
            beside_lstsq(paths)
    shutil.rmtree(paths[0].parent)

"""scikit-learn's own tests of its linear models, run where they are installed on lineal's.

As a plugin of pytest, this swaps the estimators in. Only tests that make one of them count.
"""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import sklearn.linear_model

import lineal.sklearn

FILES = ("base", "ridge", "coordinate_descent", "sparse_coordinate_descent", "common")
_state = {"was_used": False}
_counts, _failures = Counter(), Counter()


def pytest_configure(config):
    for name in lineal.sklearn.__all__:
        estimator = getattr(lineal.sklearn, name)
        setattr(sklearn.linear_model, name, estimator)
        for module in [m for key, m in sys.modules.items() if key.endswith("._coordinate_descent")]:
            if hasattr(module, name):
                setattr(module, name, estimator)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    def watch(frame, event, argument):
        if frame.f_globals.get("__name__", "").startswith("lineal.sklearn"):
            _state["was_used"] = True
            sys.setprofile(None)

    _state["was_used"] = False
    sys.setprofile(watch)
    try:
        return (yield)
    finally:
        sys.setprofile(None)


def pytest_runtest_logreport(report):
    if report.when == "call" and _state["was_used"] and not report.skipped:
        _counts[report.outcome] += 1
        if report.failed:
            cause = " ".join(report.longrepr.reprcrash.message.split())[:110]
            _failures[report.location[2].partition("[")[0], cause] += 1


def pytest_unconfigure(config):
    by_test = Counter(test for test, _ in _failures.elements())
    for test, count in by_test.most_common():
        print(count, test, next(cause for own, cause in _failures if own == test), sep="\t")
    passed, total = _counts["passed"], _counts.total()
    print(f"{passed:,} of {total:,} pass: {passed / total:.1%}")


def run():
    folder = Path(sklearn.linear_model.__file__).parent / "tests"
    command = [sys.executable, "-m", "pytest", "-p", "drop_in", "-p", "no:cacheprovider", "-qq"]
    command += ["-c", os.devnull, "--rootdir", folder, "--tb=no", "-rN", "--disable-warnings"]
    files = [folder / f"test_{name}.py" for name in FILES]
    subprocess.run([*command, *files], env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)})

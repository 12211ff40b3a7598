"""Ctrl-C, a kill and a full disk leave the old output whole."""

import os
import resource
import signal
import subprocess
import sys

import pytest
from support import PENGUINS, run

import lineal

COMMANDS = {
    "fit": ["fit", "-", "-y", "body_mass_g", "-o", "out"],
    "update": ["update", "model.json", "-", "-o", "out"],
    "predict": ["predict", "model.json", "-", "-o", "out"],
    "predict to Parquet": ["predict", "model.json", "-", "-o", "out.parquet"],
}
HEADER, ROWS = PENGUINS.read_text().split("\n", 1)


@pytest.fixture(params=COMMANDS)
def command(request, tmp_path):
    lineal.fit(PENGUINS, "body_mass_g").save(tmp_path / "model.json")
    arguments = COMMANDS[request.param]
    (tmp_path / arguments[-1]).write_text("old")
    return arguments


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal(command, number, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "lineal", *command],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
    ) as process:
        # Once this is taken, the command is at work. The pipe then stays open and silent.
        process.stdin.write(f"{HEADER}\n{ROWS * 600}".encode())
        process.stdin.flush()
        process.send_signal(number)
        assert process.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
        assert b"Traceback" not in process.stderr.read()
    assert (tmp_path / command[-1]).read_text() == "old"
    assert number == signal.SIGKILL or len(list(tmp_path.iterdir())) == 2


def test_a_full_disk(command, tmp_path):
    result = run(
        *command,
        stdin=PENGUINS.read_text(),
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
    )
    assert (result.returncode, "error: Cannot write out" in result.stderr) == (1, True)
    assert (tmp_path / command[-1]).read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("closed", [(0,), (1,), (2,), (0, 1, 2)], ids=str)
def test_closed_streams(closed, tmp_path):
    flags = "-y", "body_mass_g", "-o", tmp_path / "m.json", "--json"
    result = run("fit", PENGUINS, *flags, preexec_fn=lambda: list(map(os.close, closed)))
    assert (result.returncode, result.stdout[:1]) == (0, "" if 1 in closed else "{")
    assert lineal.load(tmp_path / "m.json").to_dict()["n"] == 333


@pytest.mark.parametrize(("closed", "cause"), [(0, "is empty"), (1, "output is closed")])
def test_a_closed_stream_that_is_needed(closed, cause):
    result = run("fit", "-", "-y", "y", preexec_fn=lambda: os.close(closed))
    assert (result.returncode, cause in result.stderr) == (1, True)


def test_two_updates_of_one_file(tmp_path):
    lineal.fit(PENGUINS, "body_mass_g").save(model := tmp_path / "m.json")
    command = [sys.executable, "-m", "lineal", "update", model, "-", "-o", model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as first:
        first.stdin.write(f"{HEADER}\n{ROWS * 50}".encode())
        first.stdin.flush()
        second = run("update", model, PENGUINS, "-o", model, "--force")
    assert (first.returncode, second.returncode) == (0, 1)
    assert "Another command is rewriting" in second.stderr
    assert lineal.load(model).to_dict()["n"] == 51 * 333
    assert list(tmp_path.iterdir()) == [model]

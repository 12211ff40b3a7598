"""Ctrl-C, a kill and a full disk leave the old output whole."""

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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal(command, number, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "lineal", *command],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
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

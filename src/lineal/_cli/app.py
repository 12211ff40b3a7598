"""The process around a command: its set-up, its errors and its exit status."""

import atexit
import gc
import io
import os
import signal
import sys
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor, wait

from lineal._cli.arguments import build_parser
from lineal._errors import LinealError, OptionError
from lineal._output import discard_unfinished
from lineal._text import printable, reason

_SHOW_CURSOR = b"\x1b[?25h\n"


def main() -> None:
    # Searching the libraries' objects for cycles, on import and on exit, costs a tenth of a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    given = build_parser().parse_args(sys.argv[1:] or ["--help"])
    signal.signal(signal.SIGTERM, _stop)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _stop)
    # Signals are handled on the main thread, which a long BLAS call or a silent pipe would hold up.
    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(_run, given)
        while wait([status], timeout=0.1).not_done:
            pass
    sys.exit(status.result())


def _stop(number: int, frame: object) -> None:
    discard_unfinished()
    if sys.stderr is not None and sys.stderr.isatty():
        os.write(sys.stderr.fileno(), _SHOW_CURSOR)
    os._exit(128 + number)


def _run(given: Namespace) -> int:
    from lineal._cli.commands import COMMANDS

    try:
        COMMANDS[given.command](given)
        sys.stdout.flush()
    except LinealError as error:
        _complain(str(error))
        return 2 if isinstance(error, OptionError) else 1
    except MemoryError as error:
        _complain(f"Out of memory: {reason(error)}.")
        return 1
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            _complain(f"{reason(error)}.")
        # Or Python would fail again when it flushes standard output on leaving.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _complain(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)

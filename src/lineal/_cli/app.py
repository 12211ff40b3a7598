"""The process around a command: its set-up, its errors and its exit status."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from lineal._cli.arguments import build_parser
from lineal._cli.commands import COMMANDS
from lineal._errors import LinealError, OptionError
from lineal._text import printable, reason

_INTERRUPTED = 130


def main() -> None:
    # Searching the libraries' objects for cycles, on import and on exit, costs a tenth of a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:] or ["--help"]))


def run(arguments: Sequence[str]) -> int:
    given = build_parser().parse_args(arguments)
    try:
        COMMANDS[given.command](given)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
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

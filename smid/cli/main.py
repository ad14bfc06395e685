"""The entry point."""

import gc
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from ..model.errors import SmidError
from ..model.text import printable


def main() -> None:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by a caller that wants only the exit code
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        code = _run()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)  # Python's own way out would try to write the rest
    except (SmidError, OSError) as error:
        code = _fail(str(error))
    except Exception as error:
        # Python would exit 1, which scripts read as a degraded node.
        if os.environ.get("SMID_DEBUG"):
            raise
        code = _fail(f"internal error: {error!r}; set SMID_DEBUG=1 for the traceback")
    gc.freeze()  # collecting garbage on the way out is a tenth of `smid` at a prompt
    sys.exit(code or 0)


def _run() -> int | str | None:
    if (code := _plain_status()) is not None:
        return code
    from .group import run_command

    return run_command()


def _plain_status() -> int | None:
    """What people type most needs no parser. None leaves it to click."""
    match sys.argv[1:]:
        case [] | ["status"] if "_SMID_COMPLETE" not in os.environ:
            config = os.environ.get("SMID_CONFIG")
        case ["--config", config] | ["status", "--config", config] if config:
            pass
        case _:
            return None
    if config and not os.path.isfile(config):  # noqa: PTH113 - Path's own may raise
        return None  # a pipe can be read only once
    from .prompt import show_screen

    return show_screen(Path(config) if config else None)


def _fail(message: str) -> int:
    from .exit_codes import BAD_INPUT

    line = f"smid: {printable(' '.join(message.splitlines()))}\n"
    with suppress(OSError):  # and unbuffered, or a full disk would change the exit code
        os.write(sys.stderr.fileno(), line.encode(sys.stderr.encoding, "backslashreplace"))
    return BAD_INPUT

"""Runs a program with a deadline and a limit on its output."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

MAX_OUTPUT = 1 << 20
_INTERPRETER = re.compile(r"(?:ba|da|k|z)?sh|python[\d.]*|perl|ruby")
_POLL = 0.25


class CommandError(Exception):
    """A command is missing, could not start, ran out of time or wrote too much."""


@dataclass(frozen=True)
class Finished:
    status: int
    output: str  # standard output and standard error together


def run_command(
    argv: Sequence[str],
    timeout: float,
    *,
    env: Mapping[str, str] | None = None,
    limit: int = MAX_OUTPUT,
    leash: Callable[[], bool] | None = None,
) -> Finished:
    """Run a program, never through a shell. It ends by its deadline even if the program cannot be killed.

    One on a `leash` is stopped once that returns False, and leaves no process behind however it ends.
    """
    # A file, not a pipe: a child that the program leaves behind cannot keep smid waiting.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise CommandError(f"{argv[0]} could not start: {error}") from error
        left = timeout
        while process.returncode is None and left > 0 and output.tell() <= limit and (leash is None or leash()):
            with suppress(subprocess.TimeoutExpired):
                process.wait(min(left, _POLL))
            left -= _POLL
        if unfinished := process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        if leash:
            _end_session(process.pid)
        if output.tell() > limit:
            raise CommandError(f"{argv[0]} wrote more than {limit:,} bytes")
        if unfinished:
            raise CommandError(f"{argv[0]} did not finish in {timeout:g}s" if left <= 0 else f"{argv[0]} was stopped")
        output.seek(0)
        return Finished(process.returncode, output.read(limit).decode(errors="replace"))


def _end_session(session: int) -> None:
    """A shell script's children may have process groups of their own, as those under `timeout` do."""
    killed: set[str] = set()
    while members := {pid for pid in os.listdir("/proc") if pid not in killed and _session_of(pid) == session}:  # noqa: PTH208
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        killed |= members


def _session_of(pid: str) -> int | None:
    try:
        return os.getsid(int(pid))
    except (ValueError, OSError):
        return None


def missing_file(argv: Sequence[str]) -> str | None:
    """The program that is not there, or the script that an interpreter is to run. Its complaint would exit 2."""
    if not shutil.which(argv[0]):
        return argv[0]
    script = argv[1] if len(argv) > 1 and _INTERPRETER.fullmatch(Path(argv[0]).name) else ""
    return script if script.startswith("/") and not os.access(script, os.R_OK) else None

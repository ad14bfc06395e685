"""Running commands for a remediation, so that whatever goes wrong ends the step with one clear line."""

import os
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from smid.model.text import printable
from smid.repair.remediation import Failed, Job, Skipped
from smid.support.commands import CommandError, Finished, run_command

T = TypeVar("T")

_TAIL = 400
_MAX_SITE_OUTPUT = 16 << 20


def need(job: Job, program: str) -> None:
    if job.root.find(program) is None:
        raise Skipped(f"{program} is not installed on the host")


def ask(job: Job, *argv: str, timeout: float = 20) -> Finished:
    """Run a host command whose exit status is the answer."""
    job.sleep()
    try:
        return job.root.run(argv, timeout)
    except CommandError as error:
        raise Failed(f"`{' '.join(argv)}` failed: {error}") from error


def change(job: Job, *argv: str, timeout: float = 100) -> None:
    """Run a host command that must succeed."""
    _check(" ".join(argv), ask(job, *argv, timeout=timeout))


def is_active(job: Job, unit: str) -> bool:
    """Whether the unit runs, or is about to."""
    done = ask(job, "systemctl", "is-active", unit)
    return done.status == 0 or "activating" in done.output.split()


def linger(job: Job, look: Callable[[], Sequence[T]], seconds: float) -> Sequence[T]:
    """What is still there when the time is up."""
    end, pause = time.monotonic() + seconds, 0.25
    while (left := look()) and time.monotonic() < end:
        job.sleep(pause)
        pause = min(pause * 1.5, 5)
    return left


def run_site(job: Job, argv: Sequence[str], timeout: float, **env: str) -> None:
    """Run a command from the settings as it is given: in smid's own root and environment."""
    job.sleep()
    try:
        _check(argv[0], run_command(argv, timeout, env={**os.environ, **env}, limit=_MAX_SITE_OUTPUT))
    except CommandError as error:
        raise Failed(str(error)) from error


def _check(name: str, done: Finished) -> None:
    if done.status != 0:
        tail = printable(" ".join(done.output[-_TAIL:].split()))
        raise Failed(f"`{name}` ended with status {done.status}" + (f": {tail}" if tail else ""))

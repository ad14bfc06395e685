"""`smid top`."""

import os
import select
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click
from rich.live import Live

from ..model.control import GetRecording, GetStatus
from ..model.errors import SmidError
from ..model.incident import Sample
from ..model.settings import Settings
from ..model.status import Status
from .client import ask
from .common import DURATION, console, json_option, print_json, with_settings
from .views.top import frame

_TIMEOUT = 3  # keys wait while the daemon is asked


@click.command()
@with_settings
@json_option
@click.option("-n", "--interval", type=DURATION, default="1s", show_default=True, help="Between frames.")
def top(settings: Settings, as_json: bool, interval: float) -> None:
    """Watch the GPUs live, with short histories.

    q or Ctrl-C leaves. Where the output is no terminal, it prints one frame.
    """
    status, recording = _read(settings, timeout=45)
    out = console()
    if as_json:
        print_json({"status": status, "recording": recording})
        return
    if not out.is_terminal or out.is_dumb_terminal or not sys.stdout.isatty():
        out.print(frame(status, recording, out.width, ascii_only=out.options.ascii_only))
        return
    problem = ""
    with suppress(KeyboardInterrupt), _keys() as wait, Live(console=out, screen=True, auto_refresh=False) as live:
        while True:
            view = frame(status, recording, out.width, "q leaves", problem, ascii_only=out.options.ascii_only)
            live.update(view, refresh=True)
            if wait(max(interval, 0.1)):
                return
            try:
                (status, recording), problem = _read(settings, _TIMEOUT), ""
            except SmidError as error:  # a restart, most likely
                problem = str(error)


def _read(settings: Settings, timeout: float) -> tuple[Status, list[Sample]]:
    return ask(settings, GetStatus(), Status, timeout), ask(settings, GetRecording(), list[Sample], timeout)


@contextmanager
def _keys() -> Iterator[Callable[[float], bool]]:
    """Gives a function that waits up to some seconds, and says whether the user wants to leave."""
    if not sys.stdin.isatty():
        yield lambda seconds: bool(time.sleep(seconds))  # type: ignore[func-returns-value]
        return
    keyboard = sys.stdin.fileno()

    def wait(seconds: float) -> bool:
        if not select.select([keyboard], [], [], seconds)[0]:
            return False
        typed = os.read(keyboard, 64)
        return not typed or b"q" in typed.lower()

    before = termios.tcgetattr(keyboard)
    tty.setcbreak(keyboard)
    try:
        yield wait
    finally:
        termios.tcsetattr(keyboard, termios.TCSAFLUSH, before)

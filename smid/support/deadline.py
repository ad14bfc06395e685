"""Reads that may never return, such as of a sysfs file whose driver is stuck."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ..model.reading import Unknown
from ..model.text import printable, span

log = logging.getLogger(__name__)

_PATIENCE = 0.1  # seconds for which the reads share one thread; a thread each costs more than most reads do

_Inbox = queue.SimpleQueue[tuple[Callable[[], None], threading.Event]]
_spare: list[_Inbox] = []  # of the one thread that stays for the next reading


class Reads:
    """Runs reads so that none holds up another. One still stuck is not started again, so threads never pile up."""

    def __init__(self) -> None:
        self._running: dict[str, float] = {}  # since when

    def run(self, reads: Mapping[str, Callable[[], Any]], deadline: float) -> dict[str, Any]:
        """What each returned, or `Unknown`. They start in the order given."""
        start = time.monotonic()
        results: dict[str, Any] = {}
        waiting = deque((name, read) for name, read in reads.items() if name not in self._running)
        ends = [self._start(waiting, results)]
        ends[0].wait(min(_PATIENCE, deadline / 4))
        ends += [self._start(waiting, results) for _ in range(len(waiting))]
        for end in ends:
            end.wait(max(0, start + deadline - time.monotonic()))
        waiting.clear()
        now = time.monotonic()
        return {
            name: results[name]
            if name in results
            else Unknown(f"reading {name} has hung for {span(now - self._running.get(name, start))}")
            for name in reads
        }

    def _start(self, waiting: deque[tuple[str, Callable[[], Any]]], results: dict[str, Any]) -> threading.Event:
        def work() -> None:
            with suppress(IndexError):  # none is left
                while True:
                    name, read = waiting.popleft()
                    self._running[name] = time.monotonic()
                    results[name] = _read(name, read)
                    del self._running[name]

        try:
            inbox = _spare.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(target=_serve, args=[inbox], name="read", daemon=True).start()
        inbox.put((work, end := threading.Event()))
        return end


def _serve(inbox: _Inbox) -> None:
    stays = True
    while stays:
        work, end = inbox.get()
        work()
        if stays := not _spare:
            _spare.append(inbox)
        end.set()


def _read(name: str, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except Exception as error:
        log.debug("reading %s raised", name, exc_info=True)
        return Unknown(printable(f"reading {name} failed: {error!r}", 200))

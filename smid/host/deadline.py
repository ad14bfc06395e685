"""Reads that may never return, such as of a sysfs file whose driver is stuck."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from ..model.reading import Unknown
from ..model.text import printable, span

log = logging.getLogger(__name__)


class Reads:
    """Runs reads side by side. One that is still stuck is not started again, so threads never pile up."""

    def __init__(self) -> None:
        self._running: dict[str, tuple[threading.Thread, float]] = {}

    def run(self, reads: Mapping[str, Callable[[], Any]], deadline: float) -> dict[str, Any]:
        """What each returned, or `Unknown`."""
        results: dict[str, Any] = {}
        start = time.monotonic()
        self._running = {name: entry for name, entry in self._running.items() if entry[0].is_alive()}
        fresh = [name for name in reads if name not in self._running]
        for name in fresh:
            thread = threading.Thread(target=_read, args=(name, reads[name], results), name=name, daemon=True)
            self._running[name] = thread, start
            thread.start()
        for name in fresh:
            self._running[name][0].join(max(0, start + deadline - time.monotonic()))
        now = time.monotonic()
        return {
            name: results[name] if name in results else Unknown(f"reading {name} has hung for {span(now - since)}")
            for name, (_, since) in self._running.items()
            if name in reads
        }


def _read(name: str, read: Callable[[], Any], results: dict[str, Any]) -> None:
    try:
        results[name] = read()
    except Exception as error:
        log.debug("reading %s raised", name, exc_info=True)
        results[name] = Unknown(printable(f"reading {name} failed: {error!r}", 200))

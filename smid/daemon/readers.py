"""The threads that feed the decision loop."""

import logging
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from ..extensions.loading import probes_of
from ..extensions.timers import ProbeTimers
from ..health.catalog import Catalog
from ..host.base import AnyHost, Listener
from ..model.log import LogRecord
from ..model.reading import Unknown
from ..model.snapshot import Snapshot
from ..model.state import State
from ..support.stop import StopFlag
from .inputs import Input, LogGap, LogRead, LogState, PluginRan, SnapshotRead

log = logging.getLogger(__name__)

_EAGER = 2.0  # seconds between readings while one may decide something
_SOONEST = 0.2  # between readings, however often they are asked for
_BATCHES_AHEAD = 2  # of log records, so that a flood fills the kernel's buffer and not smid's memory


class Readers:
    def __init__(
        self, host: AnyHost, catalog: Catalog, post: Callable[[Input], None], clock: Callable[[], float]
    ) -> None:
        self.eager = False
        self._host = host
        self._catalog = catalog
        self._post = post
        self._clock = clock
        self._stop = StopFlag()
        self._look = threading.Event()
        self._room = threading.Semaphore(_BATCHES_AHEAD)
        self._timers = ProbeTimers(
            probes_of(catalog), clock, lambda name, counters: post(PluginRan(name, counters)), self.look
        )
        self._follower: threading.Thread | None = None

    def start(self, after: int | None) -> None:
        """The first, quick reading must be in: it says which devices are excluded or only manage the host."""
        self._follower = threading.Thread(target=self._follow, args=[after], name="kernel-log", daemon=True)
        self._follower.start()
        self._timers.start()
        threading.Thread(target=self._poll, name="poll", daemon=True).start()

    def stop(self) -> None:
        self._stop.set()
        self._look.set()
        self._timers.stop()
        if self._follower:
            self._follower.join(2)

    def look(self) -> None:
        self._look.set()

    def batch_judged(self) -> None:
        self._room.release()

    def _post_records(self, records: list[LogRecord]) -> None:
        while not (self._room.acquire(timeout=0.25) or self._stop.is_set()):
            pass
        self._post(LogRead(records))

    def _follow(self, after: int | None) -> None:
        listener = Listener(
            records=self._post_records,
            xid=lambda record: self._post(LogRead([record])),
            log_state=lambda reading: self._post(LogState(reading)),
            gap=lambda lost: self._post(LogGap(lost)),
            changed=self.look,
        )
        try:
            self._host.follow(self._catalog.keywords, after, listener, self._stop)
        except Exception as error:
            log.exception("the kernel log's reader died")
            self._post(LogState(Unknown(f"the kernel log's reader died: {error!r}")))

    def _poll(self) -> None:
        interval = self._catalog.settings.host.interval
        while not self._stop.is_set():
            self._look.clear()
            started = self._clock()
            try:
                snapshot = replace(self._host.snapshot(), probes=dict(self._timers.results))
                self._post(SnapshotRead(snapshot, started, sequence=self._host.log_cursor))
            except Exception:  # no thread to be had, say; the loop ends the daemon if it lasts
                log.exception("the host could not be read")
            ended = time.monotonic()
            self._look.wait(min(_EAGER, interval) if self.eager else interval)
            self._stop.wait(max(0, ended + min(_SOONEST, interval) - time.monotonic()))

    def probe(self, snapshot: Snapshot, state: State) -> None:
        """Start the plug-ins and scripts that are due. Their results join a later snapshot."""
        self._timers.run_due(snapshot, state)

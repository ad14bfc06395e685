"""What `smid demo` shows."""

import logging
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..daemon.service import Daemon
from ..model.errors import SmidError
from ..model.findings import Verdict
from ..model.gpu import Ecc, Remap
from ..model.settings import HostSettings, MetricsSettings, Mode, RepairSettings, Seconds, Settings
from ..model.status import Status
from .host import SimulatedHost
from .stand_in import simulated_parts

_PATIENCE = 60


class _Narrator(logging.Handler):
    """The daemon logs each event as it happens."""

    def __init__(self, event: Callable[[float, str], None]) -> None:
        super().__init__()
        self._event = event
        self.since: float | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if self.since is not None:
            self._event(time.monotonic() - self.since, record.getMessage())


def tell_story(
    chapter: Callable[[str], None], show: Callable[[Status], None], event: Callable[[float, str], None]
) -> None:
    host, narrator, log = SimulatedHost(), _Narrator(event), logging.getLogger("smid")
    log.addHandler(narrator)
    log.setLevel(logging.INFO)
    with tempfile.TemporaryDirectory(prefix="smid-demo-") as folder:
        settings = Settings(
            mode=Mode.REPAIR,
            node_name="gpu-17",
            state_dir=Path(folder),
            socket=Path(folder, "socket"),
            host=HostSettings(interval=Seconds(0.25)),
            repair=RepairSettings(standalone=True, settle=Seconds(1)),
            metrics=MetricsSettings(listen=""),
        )
        service = Daemon(lambda: settings, simulated_parts(host))
        daemon = threading.Thread(target=service.run, daemon=True)
        daemon.start()

        def until(reached: Callable[[Status], object]) -> Status:
            deadline = time.monotonic() + _PATIENCE
            while daemon.is_alive() and time.monotonic() < deadline:
                if service.loop and service.loop.ready and reached(status := service.loop.status):
                    return status
                time.sleep(0.005)
            raise SmidError("the demo's daemon did not get there in time")

        try:
            _play(host, narrator, until, chapter, show)
        finally:
            narrator.since = None
            service.stop()
            daemon.join()
            log.removeHandler(narrator)


def _play(
    host: SimulatedHost,
    narrator: _Narrator,
    until: Callable[[Callable[[Status], object]], Status],
    chapter: Callable[[str], None],
    show: Callable[[Status], None],
) -> None:
    chapter("A simulated host, busy and healthy")
    show(until(lambda status: status.verdict is Verdict.HEALTHY))

    chapter("A buggy program causes Xid 43 a thousand times. That is no reason to cordon")
    narrator.since, began = time.monotonic(), time.time()
    for _ in range(1000):
        host.xid(5, 43, "pid=5120, name=python3, Ch 00000008")
    until(lambda status: status.time > began + 1)

    chapter("GPU 3 has an uncorrectable memory error")
    narrator.since = time.monotonic()
    host.change(3, ecc=Ecc(volatile_uncorrected=1, aggregate_uncorrected=1), remap=Remap(uncorrectable=1, pending=True))
    host.xid(3, 48, "pid=4711, name=python3, An uncorrectable double bit error (DBE) has been detected on GPU")
    worst = until(lambda status: status.repair.out_of_service)
    recovered = until(lambda status: status.verdict is Verdict.HEALTHY and not status.repair.out_of_service)
    until(lambda status: status.time > recovered.time)
    narrator.since = None

    chapter("What `smid` showed while the node was cordoned")
    show(worst)
    chapter("And now: repaired, tested and released")
    show(until(lambda status: True))

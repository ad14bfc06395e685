"""What every output shares: a thread that moves its target toward the present state, however long that takes."""

import logging
import threading
from abc import ABC, abstractmethod

from msgspec.structs import replace

from ..model.status import Status
from ..model.text import printable
from ..model.vitals import Vitals
from ..store.connection import StoreError
from ..store.outbox import Outbox
from ..support.backoff import Backoff, jittered

log = logging.getLogger(__name__)

_NO_VITALS = Vitals()


class Output(ABC):
    name: str
    period: float | None = None  # converge at least this often, to mend what others changed

    def __init__(self, outbox: Outbox | None = None) -> None:
        self.problem = ""
        self.status: Status | None = None
        self._events = outbox
        self._wake = threading.Event()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)

    @abstractmethod
    def converge(self, status: Status) -> None:
        """Write what differs. Whatever it raises is shown as this output's problem, and it is called again."""

    def close(self) -> None:  # noqa: B027 - optional
        """Let go of the target."""

    def start(self) -> None:
        self._thread.start()

    def publish(self, status: Status) -> None:
        """Never waits for the target: a slow output skips to the latest state. New readings alone wake no thread."""
        before, self.status = self.status, status
        if not self._wake.is_set() and (
            before is None or _without_readings(before) != _without_readings(status) or self._behind()
        ):
            self._wake.set()

    def stop(self, timeout: float) -> None:
        """One last try, so that a stopping daemon flushes."""
        self._stop.set()
        self._wake.set()
        self._thread.join(timeout)

    def _behind(self) -> bool:
        try:
            return bool(self._events and self._events.unsent(1))
        except StoreError:  # `converge` meets it too, and reports it
            return True

    def _run(self) -> None:
        backoff, stopping = Backoff(0.5, 30), False
        while not stopping:
            if not self.problem:
                backoff.reset()
                self._wake.wait(self.period)
            else:
                self._stop.wait(jittered(backoff.take()))
            self._wake.clear()
            stopping = self._stop.is_set()
            if self.status is not None:
                self._try(self.status)
        self.close()

    def _try(self, status: Status) -> None:
        try:
            self.converge(status)
        except Exception as error:
            if not self.problem:
                log.warning("%s is failing: %s", self.name, printable(str(error)))
            self.problem = printable(str(error) or type(error).__name__, 300)
        else:
            if self.problem:
                log.info("%s works again", self.name)
            self.problem = ""


def _without_readings(status: Status) -> object:
    """All but the readings, which change at every look."""
    return replace(status, time=0, gpus=[], vitals=_NO_VITALS), [(gpu.uuid, gpu.verdict) for gpu in status.gpus]

"""The daemon's life: start, reload, stop."""

import logging
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from .. import __version__
from ..extensions.loading import load_catalog
from ..health.catalog import Catalog
from ..model.control import AnyRequest, GetScreen, Screen
from ..model.errors import SmidError
from ..model.event import Event
from ..model.event_types import EventType
from ..model.settings import Settings
from ..model.state import State
from ..model.status import Status
from ..repair.controls import history_was_lost
from ..store.database import Store
from ..store.unsaved import refuge_of
from .control import ControlServer
from .inputs import Tick
from .loop import Loop
from .store_writer import StoreWriter
from .systemd import Notifier
from .wiring import Parts, real_parts

log = logging.getLogger("smid")

Draw = Callable[[GetScreen, Status], Screen | None]  # None has the client lay the status out itself


class Daemon:
    def __init__(
        self, read_settings: Callable[[], Settings], make_parts: Callable[[Catalog, State], Parts] = real_parts
    ) -> None:
        self._read_settings = read_settings
        self._make_parts = make_parts
        self._catalog = load_catalog(read_settings())
        self._notifier = Notifier()
        self._stopping = self._reloading = False
        self.loop: Loop | None = None

    def handle_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stop())
        signal.signal(signal.SIGHUP, lambda *_: self.reload())

    def stop(self) -> None:
        self._stopping = True
        self._wake()

    def reload(self) -> None:
        self._reloading = True
        self._wake()

    def _wake(self) -> None:
        if self.loop:
            self.loop.post(Tick())

    def run(self, draw: Draw = lambda *_: None) -> None:
        settings = self._catalog.settings
        # While a flood keeps this thread busy, each system call of a reader or a cordon waits this long. Python's 5 ms
        # slow the cordon where smid cannot keep up; with much less, the switches slow the reading of the flood.
        sys.setswitchinterval(0.001)
        with ExitStack() as held:
            store = Store(settings.state_dir, refuge_of(settings.socket))
            held.callback(store.close)
            if store.forgot:
                history_was_lost(store.state.repair, settings.repair.attempt_window)
            server = ControlServer(settings.socket, partial(self._ask, draw))
            held.callback(server.close)
            writer = StoreWriter(store)
            self.loop = Loop(self._catalog, writer, self._make_parts)
            held.callback(self._shut_down)
            self.loop.note(
                Event(
                    EventType.DAEMON_STARTED,
                    f"smid {__version__} started in {settings.mode} mode.",
                    {"mode": settings.mode},
                )
            )
            self.loop.start()
            self._serve(server, writer)

    @property
    def _running(self) -> Loop:
        assert self.loop is not None
        return self.loop

    def _ask(self, draw: Draw, request: AnyRequest | GetScreen, who: str) -> object:
        if isinstance(request, GetScreen):
            return draw(request, self._running.status)
        return self._running.ask(request, who)

    def _serve(self, server: ControlServer, writer: StoreWriter) -> None:
        announced = False
        while not self._stopping:
            loop = self._running
            loop.turn(self._notifier.interval)
            if loop.blind:
                raise SmidError("the host can no longer be read; stopping, so as to be started afresh")
            self._notifier.feed_watchdog(loop.status.verdict)
            if loop.ready and not announced:  # until now, clients have waited in the socket's queue
                announced = True
                server.start()
                self._notifier.send("READY=1")
            if loop.rebooted or (self._reloading and not loop.repairing and self._take_new_settings()):
                loop.stop()
                fresh = Loop(self._catalog, writer, self._make_parts)
                fresh.status, self.loop = loop.status, fresh
                fresh.start()

    def _take_new_settings(self) -> bool:
        self._reloading, old = False, self._catalog.settings
        try:
            catalog = load_catalog(self._read_settings())
            if (catalog.settings.state_dir, catalog.settings.socket) != (old.state_dir, old.socket):
                raise SmidError("a new state_dir or socket needs a restart")
        except SmidError as error:
            self._running.note(Event(EventType.SETTINGS_REJECTED, f"Keeping the old settings: {error}"))
            self._wake()
            return False
        self._catalog, mode = catalog, catalog.settings.mode
        self._running.note(
            Event(EventType.SETTINGS_RELOADED, f"Reloaded the settings; the mode is {mode}.", {"mode": mode})
        )
        return True

    def _shut_down(self) -> None:
        self._notifier.send("STOPPING=1")
        self._running.note(Event(EventType.DAEMON_STOPPED, "smid stopped."))
        self._running.stop()

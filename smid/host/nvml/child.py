"""One worker process, seen from its parent."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ...model.log import LogRecord, Source
from ..root import Root
from .messages import NvmlAnswer, Xid

_log = logging.getLogger(__name__)
_decoder: msgspec.json.Decoder[NvmlAnswer | Xid] = msgspec.json.Decoder(NvmlAnswer | Xid)


class Child:
    """Starts with one request sent. Use it only while holding `changed`, which is notified of all that it does."""

    def __init__(self, root: Root, changed: threading.Condition, on_event: Callable[[LogRecord], None]) -> None:
        self.started_at = time.monotonic()
        self.asked_at: float | None = self.started_at  # None while no request is open
        self.answer: NvmlAnswer | None = None
        self.answered_at = 0.0
        self.answers = 0
        self.ending_at: float | None = None
        self.fate: str | None = None  # how it ended, once it is reaped
        self._changed = changed
        self._on_event = on_event
        self._process: subprocess.Popen[bytes] | None = None
        self._killer: threading.Timer | None = None
        threading.Thread(target=self._accompany, args=(root,), name="nvml", daemon=True).start()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self.fate is None else None

    def ask(self) -> None:
        self.asked_at = time.monotonic()
        if self._process and self._process.stdin:
            with suppress(OSError):  # it has died, and `fate` is about to say how
                self._process.stdin.write(b"?")

    def end(self, grace: float) -> None:
        """SIGTERM now, since killing a client of the driver can wedge a GPU, and SIGKILL after `grace`."""
        if self.fate is None and self.ending_at is None:
            self.signal(signal.SIGTERM)
            self._killer = threading.Timer(grace, self.signal, [signal.SIGKILL])
            self._killer.daemon = True
            self._killer.start()
        self.ending_at = self.ending_at or time.monotonic()

    def signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def _accompany(self, root: Root) -> None:
        """Start the worker and stay until it is reaped, since Linux tells it when the thread that started it ends."""
        # -P keeps the current folder off the module path.
        argv = [sys.executable, "-P", "-m", f"{__package__}.worker", str(root.path), str(os.getpid())]
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                argv, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
            )
        except OSError as error:
            self._record(f"could not start: {error.strerror}")
            return
        with process:
            with self._changed:
                self._process = process
                if self.ending_at is None:
                    self.ask()
                else:
                    process.kill()  # it was asked nothing, so it has not loaded NVML
            self._listen(process)
            status = process.wait()
            self._record(f"died: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}")

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with open(process.stdout.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                try:
                    message = _decoder.decode(line)
                except msgspec.DecodeError:  # it died in mid-line, or Python's start-up printed something
                    continue
                if isinstance(message, Xid):
                    self._forward(message)
                    continue
                with self._changed:
                    self.answer, self.answered_at, self.asked_at = message, time.monotonic(), None
                    self.answers += 1
                    self._changed.notify_all()

    def _forward(self, xid: Xid) -> None:
        try:
            self._on_event(LogRecord(f"NVRM: Xid (PCI:{xid.pci}): {xid.code}", source=Source.NVML))
        except Exception:
            _log.exception("Xid %d from NVML was dropped", xid.code)

    def _record(self, fate: str) -> None:
        with self._changed:
            self.fate = fate
            if self._killer:
                self._killer.cancel()
            self._changed.notify_all()

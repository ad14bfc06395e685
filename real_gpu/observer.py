"""A smid that only observes, with settings, state and a socket of its own."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import tomli_w

from smid.cli.client import NotRunning, ask
from smid.model.control import GetSnapshot, GetStatus
from smid.model.errors import SmidError
from smid.model.snapshot import Snapshot
from smid.model.status import Status
from smid.model.text import printable
from smid.support.settings_file import load_settings

_INTERVAL = 0.5
_PATIENCE = 120  # seconds; NVML alone may take a minute to start


class Observer:
    def __init__(self, folder: Path, root: Path, interval: float) -> None:
        self._config, self._log = folder / "smid.toml", folder / "daemon.log"
        settings = {
            "mode": "observe",
            "state_dir": "state",
            "socket": "smid.sock",
            "host": {"root": str(root.absolute()), "interval": interval},
            "metrics": {"listen": ""},
        }
        self._config.write_text(tomli_w.dumps(settings))
        self._settings = load_settings(self._config)
        # Under a service of systemd's, the daemon would speak for that service.
        self._env = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
        self._daemon: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._log.open("wb") as log:
            self._daemon = subprocess.Popen(
                self._argv("run"), env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self) -> None:
        if self._daemon:
            self._daemon.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._daemon.wait(30)
            self._daemon.kill()

    def fresh_snapshot(self) -> Snapshot:
        """One that the daemon began to read after this call: the second to end, since the first may be under way."""
        began, ended = time.time(), set()
        deadline = time.monotonic() + _PATIENCE
        while self._daemon and self._daemon.poll() is None:
            with suppress(NotRunning):
                snapshot = ask(self._settings, GetSnapshot(), Snapshot, _PATIENCE)
                if snapshot.time > began:
                    ended.add(snapshot.time)
                if len(ended) == 2:
                    return snapshot
            if time.monotonic() > deadline:
                raise SmidError(f"the daemon took no reading in {_PATIENCE}s")
            time.sleep(_INTERVAL / 4)
        raise SmidError(f"the daemon stopped: {_last_line(self._log.read_text(errors='replace'))}")

    def status(self) -> Status:
        return ask(self._settings, GetStatus(), Status)

    def check(self) -> Status:
        return msgspec.json.decode(self._run("check", "--json"), type=Status)

    def scrubbed_snapshot(self) -> bytes:
        return self._run("snapshot", "--scrub")

    def _argv(self, command: str, *options: str) -> list[str]:
        return [sys.executable, "-m", "smid", command, "--config", str(self._config), *options]

    def _run(self, command: str, *options: str) -> bytes:
        """Its output. It keeps a deadline of its own, and its exit status may be a verdict."""
        done = subprocess.run(self._argv(command, *options), env=self._env, capture_output=True, check=False)
        if not done.stdout:
            raise SmidError(f"smid {command} failed: {_last_line(done.stderr.decode(errors='replace'))}")
        return done.stdout


@contextmanager
def observing(root: Path, interval: float = _INTERVAL) -> Iterator[Observer]:
    with tempfile.TemporaryDirectory(prefix="smid-real-gpu-") as folder:
        observer = Observer(Path(folder), root, interval)
        try:
            observer.start()
            yield observer
        finally:
            observer.stop()


def _last_line(text: str) -> str:
    return printable(text.strip().rpartition("\n")[2])

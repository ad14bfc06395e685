"""The node's labels as a Node Feature Discovery file, which needs no credentials."""

import math
import time
from contextlib import suppress
from datetime import UTC, datetime

from ..host.root import Root
from ..inventory.labels import HEALTH, settle
from ..model.settings import NfdSettings, Settings
from ..model.status import Status
from .base import Output

_RENEW = 60.0
_LIFE = 300  # after which NFD takes a dead daemon's labels away


class NfdOutput(Output):
    name = "nfd"
    period = _RENEW

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._path = Root(settings.host.root) / (settings.nfd or NfdSettings()).path
        self._labels = self._left_behind()
        self._written = -math.inf

    def converge(self, status: Status) -> None:
        labels = settle(status.labels, self._labels) | {HEALTH: status.verdict.value}
        now = time.time()  # the clock that NFD judges the expiry by
        if labels == self._labels and 0 <= now - self._written < _RENEW and self._path.exists():
            return
        expiry = datetime.fromtimestamp(now + _LIFE, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        lines = [f"# +expiry-time={expiry}", *(f"{key}={value}" for key, value in sorted(labels.items()))]
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(f".{self._path.name}")  # NFD passes over dot files
        draft.write_text("\n".join(lines) + "\n")
        draft.chmod(0o644)  # its worker is not root
        draft.replace(self._path)
        self._labels, self._written = labels, now

    def close(self) -> None:
        with suppress(OSError):  # it expires anyway
            self._path.unlink()

    def _left_behind(self) -> dict[str, str]:
        """By a daemon that was killed. They stand in for what cannot be read yet."""
        try:
            lines = self._path.read_text(errors="replace").splitlines()
        except OSError:
            return {}
        return {key: value for key, _, value in (line.partition("=") for line in lines) if value}

"""Fans and power supplies, from hwmon and from the BMC, which is slow and so is asked in the background."""

import os
import re
import threading
import time
from collections.abc import Callable

from ...model.reading import Reading, Unknown
from ...model.snapshot import Sensor
from ...model.text import printable
from ...support.commands import CommandError
from .. import sysfs
from ..root import Root
from .hwmon import read_hwmon
from .ipmi import parse_sdr

_BMC_EVERY = 60.0
_BMC_TIMEOUT = 50.0
_BMC_FIRST_WAIT = 2.0
_BMC_TRIES = 3  # a busy BMC drops a request now and then
_LOCKED = re.compile(r"Insufficient privilege level")  # a BMC may be set to refuse its own host


class SensorReader:
    def __init__(self, root: Root, clock: Callable[[], float] = time.monotonic) -> None:
        self._root = root
        self._clock = clock
        self._bmc: list[Reading[Sensor]] = []
        self._asking: threading.Thread | None = None
        self._due = 0.0
        self._failures = 0

    def read(self) -> Reading[tuple[Sensor, ...]]:
        self._refresh_bmc()
        return sysfs.gather([*read_hwmon(self._root), *self._bmc])

    def _refresh_bmc(self) -> None:
        first = self._asking is None
        if self._asking is not None and (self._asking.is_alive() or self._clock() < self._due):
            return
        if not os.access(self._root / "dev/ipmi0", os.R_OK | os.W_OK) or not self._root.find("ipmitool"):
            self._bmc = []
            return
        self._due = self._clock() + _BMC_EVERY
        self._asking = threading.Thread(target=self._ask_bmc, name="ipmi", daemon=True)
        self._asking.start()
        if first:
            self._asking.join(_BMC_FIRST_WAIT)

    def _ask_bmc(self) -> None:
        try:
            finished = self._root.run(["ipmitool", "sdr", "elist"], _BMC_TIMEOUT)
            sensors = parse_sdr(finished.output)
            # It also fails for one bad record among good ones.
            if finished.status and not sensors and not _LOCKED.search(finished.output):
                raise CommandError(f"ipmitool failed: {finished.output.strip()}")
        except (CommandError, OSError) as error:
            self._failures += 1
            if self._failures >= _BMC_TRIES or not self._bmc:
                self._bmc = [Unknown(printable(str(error)))]
        else:
            self._bmc, self._failures = [*sensors], 0

"""Fans and power supplies, from hwmon and from the BMC, which is slow and so is asked in the background."""

import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

from ..model.reading import UNSUPPORTED, Reading, Unknown
from ..model.snapshot import Sensor
from ..model.text import printable
from ..support.commands import CommandError
from . import sysfs
from .root import Root
from .sysfs import reading

_BMC_EVERY = 60.0
_BMC_TIMEOUT = 50.0
_BMC_FIRST_WAIT = 2.0
_BMC_TRIES = 3  # a busy BMC drops a request now and then
_LOCKED = re.compile(r"Insufficient privilege level")  # a BMC may be set to refuse its own host

_FAN_FILE = re.compile(r"(fan\d+)_(?:input|fault|alarm)")
_SUPPLY_CHIP = re.compile(r"psu|pmbus|crps|cffps|ipsps|^dps\d|^pfe\d|^fsp|^ym2")
_SUPPLY_FLAG = re.compile(r"(?:in|curr|power|temp)\d+_(?:l?crit_alarm|alarm|fault)")

_ENTITIES = {"10": "power-supply", "29": "fan", "30": "fan"}  # IPMI 2.0, table 43-13
_SUPPLY_NAME = re.compile(r"\bpsu?[ _]?\d|\bpsu?\b|power supply", re.IGNORECASE)
_WORKING = {"ok", "nc", "lnc", "unc"}
_CRITICAL = {"cr", "lcr", "ucr", "nr", "lnr", "unr"}
# A discrete sensor's status is "ok" whenever it can be read. Its state is in the text.
_FAILURE = re.compile(
    r"failure detected|ac lost|ac out-of-range|device absent|redundancy (lost|degraded)|non-redundant"
    r"|transition to (critical|non-recoverable)",
    re.IGNORECASE,
)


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


def read_hwmon(root: Root) -> Iterator[Reading[Sensor]]:
    folder = f"{root.path}/sys/class/hwmon"
    chips = {f"{folder}/{entry}": sysfs.peek(f"{folder}/{entry}/name") or entry for entry in sysfs.names(folder)}
    uses = Counter(chips.values())
    for chip, name in chips.items():
        # hwmon's numbers change from boot to boot. The address of the chip does not.
        place = sysfs.link_name(f"{chip}/device") or chip.rpartition("/")[2]
        label = printable(name if uses[name] == 1 else f"{name} {place}")
        files = sysfs.names(chip)
        for fan in sorted({match[1] for match in map(_FAN_FILE.fullmatch, files) if match}):
            yield _fan(f"{chip}/{fan}", f"{label} {fan}")
        if _SUPPLY_CHIP.search(name):
            yield _supply(chip, label, files)


@reading
def _fan(stem: str, label: str) -> Reading[Sensor]:
    for flag in ("fault", "alarm"):
        if sysfs.peek(f"{stem}_{flag}") == "1":
            return Sensor(id=label, kind="fan", ok=False, detail=flag)
    if not sysfs.exists(f"{stem}_input"):
        return Sensor(id=label, kind="fan", ok=True)
    speed = sysfs.peek(f"{stem}_input")
    if not speed.isdecimal():  # drivers answer with an error for a header that is switched off
        return UNSUPPORTED
    return Sensor(id=label, kind="fan", ok=int(speed) > 0, detail=f"{int(speed)} rpm")


@reading
def _supply(chip: str, label: str, files: list[str]) -> Reading[Sensor]:
    flags = {name: sysfs.read(f"{chip}/{name}") for name in files if _SUPPLY_FLAG.fullmatch(name)}
    raised = [name for name, value in flags.items() if value == "1"]
    return Sensor(id=label, kind="power-supply", ok=not raised, detail=", ".join(raised)) if flags else UNSUPPORTED


def parse_sdr(output: str) -> list[Sensor]:
    """Parse what `ipmitool sdr elist` prints. Its columns are name, number, status, entity and reading."""
    rows = [[cell.strip() for cell in line.split("|")] for line in output.splitlines() if line.count("|") == 4]
    uses = Counter(row[0] for row in rows)
    sensors = []
    for name, number, status, entity, detail in rows:
        kind = _sdr_kind(name, entity, detail)
        if kind and status in _WORKING | _CRITICAL:
            label = f"ipmi {name}" if uses[name] == 1 else f"ipmi {name} {number}"  # Dell calls each supply "Status"
            ok = status in _WORKING and not _FAILURE.search(detail)
            sensors.append(Sensor(id=printable(label), kind=kind, ok=ok, detail=printable(detail)))
    return sensors


def _sdr_kind(name: str, entity: str, detail: str) -> str | None:
    if "fan" in name.lower() or detail.endswith("RPM"):
        return "fan"
    return "power-supply" if _SUPPLY_NAME.search(name) else _ENTITIES.get(entity.partition(".")[0])

"""Fans and power supplies that the kernel has a hwmon driver for."""

import re
from collections import Counter
from collections.abc import Iterator

from ...model.reading import UNSUPPORTED, Reading
from ...model.snapshot import Sensor
from ...model.text import printable
from .. import sysfs
from ..root import Root
from ..sysfs import reading

_FAN_FILE = re.compile(r"(fan\d+)_(?:input|fault|alarm)")
_SUPPLY_CHIP = re.compile(r"psu|pmbus|crps|cffps|ipsps|^dps\d|^pfe\d|^fsp|^ym2")
_SUPPLY_FLAG = re.compile(r"(?:in|curr|power|temp)\d+_(?:l?crit_alarm|alarm|fault)")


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

"""Fans and power supplies in what `ipmitool sdr elist` prints."""

import re
from collections import Counter

from ...model.snapshot import Sensor
from ...model.text import printable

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


def parse_sdr(output: str) -> list[Sensor]:
    """The columns are name, number, status, entity and reading."""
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

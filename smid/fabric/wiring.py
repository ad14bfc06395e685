"""What is cabled to what, as a source reports it. Devices go by node GUID: 16 lower-case hex digits."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from ..model.errors import SmidError

MAX_DEVICES = 100_000  # twice the addresses of a subnet


@dataclass
class Wiring:
    switches: dict[str, str] = field(default_factory=dict)  # their descriptions
    adapters: dict[str, str] = field(default_factory=dict)
    neighbours: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # among switches
    uplinks: defaultdict[str, set[tuple[str, int]]] = field(default_factory=lambda: defaultdict(set))  # switch, port

    def join(self, switch: str, other: str) -> None:
        self.neighbours[switch].add(other)
        self.neighbours[other].add(switch)

    def plug(self, adapter: str, switch: str, port: int) -> None:
        self.uplinks[adapter].add((switch, port))

    def check_size(self) -> None:
        if len(self.switches) + len(self.adapters) > MAX_DEVICES:
            raise SmidError(f"the fabric has more than {MAX_DEVICES:,} switches and adapters")


def guid(text: str | None) -> str | None:
    """From `0x2c5eab0300b87b40` or `2c5e:ab03:00b8:7b40`; None for anything else, such as `N/A`."""
    digits = (text or "").lower().removeprefix("0x").replace(":", "")
    return digits.zfill(16) if re.fullmatch("[0-9a-f]{1,16}", digits) and int(digits, 16) else None

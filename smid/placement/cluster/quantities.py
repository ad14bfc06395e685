"""What Nodes and Pods have in common on the wire: metadata, quantities and the names of accelerators."""

import math
import re
from decimal import Decimal
from functools import lru_cache
from sys import intern

import msgspec

from ...model.errors import SmidError
from ...model.text import printable
from ..scoring.values import MOST_AMOUNT

Quantities = dict[str, str | int | float]

_ACCELERATOR = re.compile(r"nvidia\.com/gpu(\.shared)?|huawei\.com/(Ascend[0-9A-Z]+|npu)")
_MIG = "nvidia.com/mig-"
_KNOWN = re.compile(rf"cpu|memory|pods|nvidia\.com/.*|{_ACCELERATOR.pattern}")
_QUANTITY = re.compile(
    r"\+?([0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:([eE][+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE])?)"
)
_SUFFIXES = {suffix: Decimal(1000) ** power for power, suffix in enumerate(["n", "u", "m", None, *"kMGTPE"], -3)}
_SUFFIXES |= {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}


class OwnerReference(msgspec.Struct):
    kind: str = ""


class Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    owner_references: list[OwnerReference] | None = None


def counts(quantities: Quantities | None) -> dict[str, int]:
    """CPU in thousandths, bytes in MiB and the rest as they are, rounded up."""
    return {name: _count(name, str(value)) for name, value in (quantities or {}).items()}


@lru_cache(maxsize=4096)
def _count(name: str, text: str) -> int:
    if not (match := _QUANTITY.fullmatch(text)):
        raise SmidError(f"{printable(name, 80)} is {printable(text, 40)!r}, which is no quantity")
    value = Decimal(match[1] + (match[2] or "")) * _SUFFIXES[match[3]]
    in_bytes = name in ("memory", "ephemeral-storage") or name.startswith("hugepages-")
    return min(math.ceil(value * 1000 if name == "cpu" else value / 2**20 if in_bytes else value), MOST_AMOUNT)


def accelerators(resources: dict[str, int]) -> dict[str, int]:
    return {name: count for name, count in sorted(resources.items()) if count and _ACCELERATOR.fullmatch(name)}


def mig_slices(resources: dict[str, int]) -> dict[str, int]:
    return {name.removeprefix(_MIG): count for name, count in resources.items() if count and name.startswith(_MIG)}


def other_resources(resources: dict[str, int]) -> dict[str, int]:
    return {intern(name): count for name, count in resources.items() if count and not _KNOWN.fullmatch(name)}


def whole_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,12}", text) else None

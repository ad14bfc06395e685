"""All that `smid explain` and `smid report` say of an incident or of a node."""

from typing import Any

import msgspec

from .baseline import Part
from .diagnosis import Tested
from .incident import Incident, Sample
from .status import Status


class Dossier(msgspec.Struct, frozen=True, kw_only=True):
    node: str
    parts: dict[str, Part]  # the remembered hardware
    incidents: list[Incident]  # newest first
    events: list[dict[str, Any]]  # oldest first
    status: Status | None = None  # None without a daemon
    recording: list[Sample] = []
    tests: dict[str, list[Tested]] = {}  # by UUID
    kernel: str | None = None
    chassis: str | None = None  # its serial
    bug_reports: list[str] = []  # their paths on the node
    note: str = ""  # where this comes from, if not from the node

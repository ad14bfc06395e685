"""Something that happened, and its form in Elastic Common Schema."""

import uuid
from collections.abc import Iterable
from typing import Any

import msgspec

from .. import __version__
from .clock import timestamp
from .event_types import EventType, Urgency
from .findings import Finding
from .incident import Incident
from .pci import pci_of
from .text import printable

ECS_VERSION = "8.11.0"


class Event(msgspec.Struct, frozen=True):
    action: EventType
    message: str
    fields: dict[str, Any] = {}  # smid's own, published under `smid`
    calm: bool = False  # this is the case that its type names in `unless`

    @property
    def alert(self) -> bool:
        return self.action.urgency is not Urgency.RECORD and not self.calm

    @classmethod
    def about(
        cls, incident: Incident, action: EventType, message: str, *, calm: bool = False, **fields: Any
    ) -> "Event":
        report, lead = incident.report(), incident.lead
        facts = {
            "incident": incident.id,
            "check": report.check,
            "reason": report.reason,
            "subject": report.subject,
            "pci": report.pci,
            "uuid": report.uuid,
            "serial": report.serial,
            "severity": report.severity,
            "action": report.action,
            "code": lead.code,
            "firmware": incident.firmware,
            "kernel": incident.kernel,
            "chassis": incident.chassis,
            "workloads": incident.workloads,
        }
        return cls(action, message, facts | fields, calm)

    @classmethod
    def of_finding(
        cls, check: str, finding: Finding, count: int = 1, line: str = "", workloads: Iterable[str] = ()
    ) -> "Event":
        """The event for a finding that opens no incident."""
        fields = {
            "check": check,
            "reason": finding.reason.name,
            "subject": finding.subject,
            "pci": pci_of(finding.subject),
            "severity": "info",
            "action": finding.action,
            "code": finding.code,
            "count": count,
            "lines": [printable(line)] if line else [],
            "workloads": sorted(workloads),
        }
        return cls(EventType.FINDING, finding.headline + (f" {count:,} more times." if count > 1 else ""), fields)

    def document(
        self, node: str, wall: float, context: dict[str, Any] | None = None, sequence: int = 0
    ) -> dict[str, Any]:
        """The event as it is stored, printed and indexed. Each call makes a new id."""
        fields = (context or {}) | self.fields
        return {
            "@timestamp": timestamp(wall),
            "message": self.message,
            "event": {
                "id": str(uuid.uuid4()),
                "sequence": sequence,
                "action": self.action,
                "kind": "alert" if self.alert else "event",
                "dataset": "smid",
            },
            "host": {"name": node},
            "agent": {"type": "smid", "version": __version__},
            "ecs": {"version": ECS_VERSION},
            "smid": {name: value for name, value in fields.items() if value not in (None, "", [], {})},
        }

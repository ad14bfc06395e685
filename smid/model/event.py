"""Something that happened, and its form in Elastic Common Schema."""

import uuid
from typing import Any

import msgspec

from .. import __version__
from .clock import timestamp
from .incident import Incident

ECS_VERSION = "8.11.0"


class Event(msgspec.Struct, frozen=True):
    action: str  # docs/events.md lists them
    message: str
    fields: dict[str, Any] = {}  # smid's own, published under `smid`
    alert: bool = False  # a person should know

    @classmethod
    def about(cls, incident: Incident, action: str, message: str, *, alert: bool = False, **fields: Any) -> "Event":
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
            "workloads": incident.workloads,
        }
        return cls(action, message, facts | fields, alert)

    def document(self, node: str, wall: float, context: dict[str, Any] | None = None) -> dict[str, Any]:
        """The event as it is stored, printed and indexed. Each call makes a new id."""
        fields = (context or {}) | self.fields
        return {
            "@timestamp": timestamp(wall),
            "message": self.message,
            "event": {
                "id": str(uuid.uuid4()),
                "action": self.action,
                "kind": "alert" if self.alert else "event",
                "dataset": "smid",
            },
            "host": {"name": node},
            "agent": {"type": "smid", "version": __version__},
            "ecs": {"version": ECS_VERSION},
            "smid": {name: value for name, value in fields.items() if value not in (None, "", [])},
        }

"""A node's incidents, put together again from its events. The flight recorder's samples are only on the node."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ..health.catalog import Catalog
from ..model.baseline import Part
from ..model.clock import wall_of
from ..model.dossier import Dossier
from ..model.errors import SmidError
from ..model.event_types import BOOKKEEPING, EventType
from ..model.findings import Action, Reason, Severity
from ..model.incident import Incident, Signal
from ..model.pci import Kind

Document = dict[str, Any]

_NODE_EVENTS = 200


def dossier_from(node: str, incident: str, events: list[Document], catalog: Catalog) -> Dossier:
    """`events` are oldest first."""
    stories: dict[str, list[Document]] = defaultdict(list)
    for event in events:
        if (id := event["smid"].get("incident")) and incident in ("", id) and not event["smid"].get("drill"):
            stories[id].append(event)
    incidents = [found for id, story in stories.items() if (found := _incident(id, story, catalog))]
    if not (incidents if incident else events):
        raise SmidError(f"Elasticsearch has no {f'incident {incident}' if incident else 'events'} of {node}")
    inventories = [event["smid"] for event in events if event["event"]["action"] == EventType.INVENTORY]
    inventory = inventories[-1] if inventories and not incident else {}
    story = (
        stories[incident]
        if incident
        else [event for event in events if event["event"]["action"] not in BOOKKEEPING][-_NODE_EVENTS:]
    )
    return Dossier(
        node=node,
        parts={
            part["pci"]: Part(part["pci"], Kind(part["kind"]), part["name"], part["uuid"], part["serial"])
            for part in inventory.get("parts", ())
        },
        incidents=incidents[::-1],
        events=story,
        kernel=inventory.get("kernel"),
        chassis=inventory.get("chassis"),
    )


def _incident(id: str, story: list[Document], catalog: Catalog) -> Incident | None:
    told = [event for event in story if event["event"]["action"].startswith("incident-")]
    signals: dict[str, Signal] = {}
    for event in told:
        name = event["smid"].get("signal") or event["smid"]["reason"]
        new = name not in signals and not (signals and event["event"]["action"] == EventType.INCIDENT_CLOSED)
        if new or event["event"]["action"] == EventType.INCIDENT_ESCALATED:
            signals[name] = _signal(name, event, catalog)
    if not signals:
        return None
    facts = {name: value for event in told for name, value in event["smid"].items()}
    closing = next((event for event in told if event["event"]["action"] == EventType.INCIDENT_CLOSED), None)
    return Incident(
        id=id,
        opened=wall_of(told[0]["@timestamp"]),
        signals=list(signals.values()),
        uuid=facts.get("uuid"),
        serial=facts.get("serial"),
        firmware=facts.get("firmware"),
        kernel=facts.get("kernel"),
        chassis=facts.get("chassis"),
        driver=told[0]["smid"].get("driver") or facts.get("driver"),
        workloads=facts.get("workloads", []),
        detected_in=facts.get("detect_seconds"),
        isolated_in=next(filter(None, (event["smid"].get("isolate_seconds") for event in story)), None),
        closed=wall_of(closing["@timestamp"]) if closing else None,
        resolution=closing["message"].partition("is closed: ")[2].removesuffix(".") if closing else "",
    )


def _signal(name: str, event: Document, catalog: Catalog) -> Signal:
    own, wall = event["smid"], wall_of(event["@timestamp"])
    reason = Reason(name, Severity.DEGRADED, Action.NONE, "")  # a plug-in's, which need not be installed here
    with suppress(SmidError):
        reason = catalog.reason(name)
    leads = name == own["reason"]  # an event gives the weight of its incident's gravest signal alone
    return Signal(
        check=own.get("check", ""),
        reason=replace(reason, summary=event["message"].removeprefix(f"{own.get('subject')}: ")),
        subject=own.get("subject", ""),
        detail="",
        severity=Severity(own["severity"]) if leads else Severity.DEGRADED,
        action=Action(own["action"]) if leads else Action.NONE,
        boot="",
        first=wall,
        last=wall,
        code=own.get("code") if leads else None,
        lines=own.get("lines", []),
        model=own.get("model", ""),
    )

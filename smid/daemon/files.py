"""Answers from the node's store and settings: for the CLI there, and for the daemon on behalf of one elsewhere."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from ..health.catalog import Catalog
from ..model.control import (
    FileRequest,
    GetDossier,
    GetEvents,
    GetReason,
    GetTestDefaults,
    NewEvents,
    SiteReason,
    TestDefaults,
)
from ..model.dossier import Dossier
from ..model.errors import SmidError
from ..model.event_types import BOOKKEEPING
from ..model.settings import Settings
from ..store.reader import Records

NODE_EVENTS = 200


def answer_from_files(request: FileRequest, settings: Settings, catalog: Callable[[], Catalog]) -> object:
    records = Records(settings.state_dir)
    match request:
        case GetDossier(incident=""):
            return _of_node(records, settings)
        case GetDossier(incident=id):
            return _of_incident(records, settings, id)
        case GetEvents(after=position):
            if position is None:
                return NewEvents(records.last_position())
            rows = records.events_after(position, 100)
            return NewEvents(rows[-1][0] if rows else position, [msgspec.json.decode(body) for _, body in rows])
        case GetReason(name=name):
            return _site_reason(catalog(), name)
        case GetTestDefaults():
            return TestDefaults(settings.test.level, settings.repair.test is not None)


def _site_reason(catalog: Catalog, name: str) -> SiteReason:
    defined = catalog.reason(name)
    logged = not any(defined in rule.reasons for check in catalog.known for rule in check.rules)
    finding = catalog.overridden(defined.on(""), logged=logged)
    reason = msgspec.structs.replace(finding.reason, severity=finding.severity, action=finding.action)
    return SiteReason(reason, catalog.settings.reasons.get(reason.name))


def _of_incident(records: Records, settings: Settings, id: str) -> Dossier:
    incident, state = records.incident(id), records.state()
    if incident is None:
        raise SmidError(f"there is no incident {id} in {settings.state_dir}; `smid report` alone lists them")
    events = [msgspec.json.decode(body) for body in records.events(incident=id)]
    reports: list[str] = []
    with suppress(OSError):  # only root may look there
        reports = sorted(map(str, (settings.state_dir / "bug-reports").glob(f"{incident.id}-*.log.gz")))
    return Dossier(
        node=_name(events, settings),
        # The slot may hold another part by now, which has no place on this one's ticket.
        parts={id: part for id, part in state.baseline.parts.items() if part.uuid and part.uuid == incident.uuid},
        incidents=[incident],
        events=events,
        tests={uuid: history for uuid, history in state.gpu_tests.items() if uuid == incident.uuid},
        bug_reports=reports,
    )


def _of_node(records: Records, settings: Settings) -> Dossier:
    documents = (msgspec.json.decode(body) for _, body in records.newest_first(records.last_position()))
    events = list(islice((event for event in documents if event["event"]["action"] not in BOOKKEEPING), NODE_EVENTS))
    state = records.state()
    facts = state.inventory.facts if state.inventory else {}
    return Dossier(
        node=_name(events, settings),
        parts=state.baseline.parts,
        incidents=records.incidents(),
        events=events[::-1],
        tests=state.gpu_tests,
        kernel=facts.get("kernel"),
        chassis=facts.get("chassis"),
    )


def _name(events: list[dict[str, Any]], settings: Settings) -> str:
    """The folder may be a copy from elsewhere."""
    return str(events[0]["host"]["name"]) if events else settings.node_name

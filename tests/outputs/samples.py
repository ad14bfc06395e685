"""Statuses and stored events for the outputs to publish."""

import time

import pytest

from smid.model.event import Event
from smid.model.event_types import EventType
from smid.model.findings import Action, Severity, Verdict
from smid.model.incident import IncidentReport
from smid.model.settings import Mode
from smid.model.status import CheckStatus, Status
from smid.store.database import Store

AREAS = {"xid": "gpu", "ecc": "gpu", "nic": "network", "host": "host"}
LOST_GPU = IncidentReport(
    id="a1",
    check="xid",
    reason="xid-79",
    subject="0000:18:00.0",
    pci="0000:18:00.0",
    uuid="GPU-1",
    serial=None,
    severity=Severity.FAULTY,
    action=Action.REBOOT,
    summary="The GPU fell off the bus.",
    advice="Reboot.",
    opened=0,
    reasons=["xid-79"],
)


def status_of(verdict="healthy", checks=None, **fields):
    checks = dict.fromkeys(AREAS, "healthy") | (checks or {})
    rows = [CheckStatus(name=name, status=Verdict(value), area=AREAS[name]) for name, value in checks.items()]
    return Status(verdict=Verdict(verdict), source="daemon", node="n", mode=Mode.CORDON, time=5, checks=rows, **fields)


def record(store, *events, age=0):
    """Stores the events (a string is a plain one), and returns their ids."""
    events = [Event(EventType.FINDING, event) if isinstance(event, str) else event for event in events]
    documents = [event.document("n", time.time() - age) for event in events]
    store.save(store.state, [], documents)
    return [document["event"]["id"] for document in documents]


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "state")
    yield store
    store.close()

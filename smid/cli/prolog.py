"""`smid check --prolog`: whether a Slurm job may start on this node."""

from pathlib import Path

from ..daemon.once import Look
from ..extensions.loading import load_catalog
from ..model.control import GetStatus
from ..model.errors import SmidError
from ..model.findings import Severity
from ..model.incident import IncidentReport
from ..model.settings import Mode, Settings
from ..model.state import State
from ..model.status import Status
from ..store import spare
from ..store.reader import Records
from .client import ask

# Not gpu-too-few, which one wrong number in the settings would find on every node.
_GONE = {"gpu-missing", "gpu-lost", "xid-79", "nvrm-fell-off-bus"}
_THEIR_CHECKS = ("gpu", "xid")
_ASK, _LOOK = 2, 8  # seconds


def against_jobs(settings: Settings) -> IncidentReport | None:
    """A failing prolog drains the node, past a pause and the budget. Only a GPU that is gone is worth that."""
    try:
        status = ask(settings, GetStatus(), Status, _ASK)
    except SmidError:
        if settings.mode is Mode.OBSERVE:
            return None
        status = _look(settings)
    if status.mode is Mode.OBSERVE:
        return None
    drained = status.repair.out_of_service and not status.repair.paused
    faults = (incident for incident in status.incidents if incident.severity is Severity.FAULTY)
    return next((incident for incident in faults if drained or not _GONE.isdisjoint(incident.reasons)), None)


def _look(settings: Settings) -> Status:
    catalog = load_catalog(settings)
    catalog.checks = [check for check in catalog.checks if check.name in _THEIR_CHECKS]
    look = Look(catalog, _remembered(settings.state_dir), _LOOK)
    capture = look.capture(whole_log=False, alone=False)
    return look.judge(capture.snapshot, capture.log, "host")


def _remembered(folder: Path) -> State:
    try:
        return Records(folder).state()
    except SmidError:
        return spare.recover(folder) or State()

"""`smid check --prolog` and `--epilog`: whether Slurm is to drain this node, before a job or after one."""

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
_DAMAGE_CHECKS = ("xid", "ecc")  # what they find in one GPU is neither a passing hiccup nor a mistake in the settings
_ASK, _LOOK = 2, 8  # seconds


def against_jobs(settings: Settings, *, epilog: bool) -> IncidentReport | None:
    """A failing prolog or epilog drains the node, past a pause and the budget, so few faults are worth that."""
    try:
        status = ask(settings, GetStatus(), Status, _ASK)
    except SmidError:
        if settings.mode is Mode.OBSERVE:
            return None
        status = _look(settings, {*_THEIR_CHECKS, *(_DAMAGE_CHECKS if epilog else ())})
    if status.mode is Mode.OBSERVE:
        return None
    fails = _fails_epilog if epilog else _fails_prolog
    faults = (incident for incident in status.incidents if incident.severity is Severity.FAULTY)
    return next((incident for incident in faults if fails(incident, status)), None)


def _fails_prolog(incident: IncidentReport, status: Status) -> bool:
    """A job may have been sent to the node just before smid drained it."""
    return _is_gone(incident) or (status.repair.out_of_service and not status.repair.paused)


def _fails_epilog(incident: IncidentReport, status: Status) -> bool:
    """It stands in for a daemon that is not there. One that is drains the node itself, within the budget."""
    if status.source == "daemon":  # on a drained node, Slurm would only write over smid's reason
        return _is_gone(incident) and not status.repair.out_of_service
    return _is_gone(incident) or (
        incident.check in _DAMAGE_CHECKS and any(gpu.id == incident.subject for gpu in status.gpus)
    )


def _is_gone(incident: IncidentReport) -> bool:
    return not _GONE.isdisjoint(incident.reasons)


def _look(settings: Settings, checks: set[str]) -> Status:
    catalog = load_catalog(settings)
    catalog.checks = [check for check in catalog.checks if check.name in checks]
    look = Look(catalog, _remembered(settings.state_dir), _LOOK)
    capture = look.capture(whole_log=False, alone=False)
    return look.judge(capture.snapshot, capture.log, "host")


def _remembered(folder: Path) -> State:
    try:
        return Records(folder).state()
    except SmidError:
        return spare.recover(folder) or State()

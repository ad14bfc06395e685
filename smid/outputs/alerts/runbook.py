"""The names of the daemon's alerts. Each has a section of that name in the runbook."""

from enum import StrEnum

from ...model.event_types import EventType

STORE_FAILING = "store-failing"  # news that is no stored event


class AlertName(StrEnum):
    INCIDENT = "SmidIncident"
    NODE_HELD = "SmidNodeHeld"
    NODE_READY = "SmidNodeReady"
    WAITING_FOR_BUDGET = "SmidWaitingForBudget"
    STORE_FAILING = "SmidStoreFailing"
    NOTICE = "SmidNotice"
    DRILL = "SmidDrill"

    @property
    def runbook(self) -> str:
        """A path in the repository, since only the site knows where it keeps a copy that its people can reach."""
        return f"docs/runbook.md#{self.lower()}"


_LASTING: dict[str, AlertName] = {
    EventType.INCIDENT_OPENED: AlertName.INCIDENT,
    EventType.INCIDENT_ESCALATED: AlertName.INCIDENT,
    EventType.NODE_HELD: AlertName.NODE_HELD,
    EventType.REPAIR_STOPPED: AlertName.NODE_HELD,
    EventType.NODE_READY: AlertName.NODE_READY,
    EventType.REPAIR_QUEUED: AlertName.WAITING_FOR_BUDGET,
    STORE_FAILING: AlertName.STORE_FAILING,
}
LASTING = frozenset(_LASTING.values())  # these fire for as long as the status shows their state


def alert_of(action: str) -> AlertName:
    """The alert whose beginning this event tells."""
    return _LASTING.get(action, AlertName.NOTICE)

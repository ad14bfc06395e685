"""Stepping aside while someone else works on the host. It always expires."""

from ..model.event import Event
from ..model.event_types import EventType
from ..model.node import NodeView
from ..model.settings import HostSettings
from ..model.state import Maintenance
from ..model.text import span


def follow_maintenance(state: Maintenance, node: NodeView, settings: HostSettings, clock: float) -> Event | None:
    """Bring `state.active` up to date. Returns the event of its start or its end."""
    limit = settings.maintenance_limit
    if not node.problem and node.maintenance != state.others:
        if not state.others:  # an upgrade that goes through phases is still one upgrade
            state.others_since = clock
        state.others = node.maintenance
    expired = ""
    if state.why and clock >= state.until:
        expired, state.why = state.why, ""
    overdue = bool(state.others) and clock - state.others_since >= limit
    was, state.active = state.active, state.why or ("" if overdue else state.others)
    if bool(was) == bool(state.active):
        return None
    if state.active:
        return Event(EventType.MAINTENANCE_STARTED, f"Closed NVML and suspended checks and repairs: {state.active}.")
    if expired or overdue:
        why = expired or f"{state.others}, for over {span(limit)}"
        return Event(EventType.MAINTENANCE_EXPIRED, f"Maintenance has run out ({why}); checks run again.")
    return Event(EventType.MAINTENANCE_ENDED, "Maintenance is over; checks run again.")

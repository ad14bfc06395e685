"""Stepping aside while someone else works on the host. It always expires."""

from collections.abc import Callable

from ..model.event import Event
from ..model.node import NodeView
from ..model.state import Maintenance
from ..model.text import span


def follow_maintenance(
    state: Maintenance, node: NodeView | None, limit: float, clock: float, emit: Callable[[Event], None]
) -> None:
    if node and not node.problem and node.maintenance != state.others:
        if not state.others:  # an upgrade that goes through phases is still one upgrade
            state.others_since = clock
        state.others = node.maintenance
    expired = ""
    if state.why and clock >= state.until:
        expired, state.why = state.why, ""
    overdue = bool(state.others) and clock - state.others_since >= limit
    was, state.active = state.active, state.why or ("" if overdue else state.others)
    if state.active and not was:
        emit(Event("maintenance-started", f"Closed NVML and suspended checks and repairs: {state.active}."))
    elif was and not state.active:
        if expired or overdue:
            why = expired or f"{state.others}, for over {span(limit)}"
            emit(Event("maintenance-expired", f"Maintenance has run out ({why}); checks run again.", alert=True))
        else:
            emit(Event("maintenance-ended", "Maintenance is over; checks run again."))

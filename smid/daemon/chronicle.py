"""The times that a post-mortem asks for: to detect, to isolate and to recover."""

from msgspec.structs import replace

from ..health.vitals import RECENT
from ..model.clock import Now
from ..model.event import Event
from ..model.incident import Incident
from ..model.state import State

_MOST_FAULTS = 100


def timed(event: Event, state: State, now: Now) -> Event:
    """Add to the node's leaving and returning how long after the incident opened they came."""
    if event.action == "node-cordoned":
        faulty = [incident for incident in state.incidents if incident.faulty and incident.isolated_in is None]
        for incident in faulty:
            incident.isolated_in = now.clock - incident.clock
        state.out_since = min((incident.clock for incident in faulty), default=now.clock)
        if faulty:
            return replace(event, fields=event.fields | {"isolate_seconds": round(now.clock - state.out_since, 3)})
    elif event.action == "node-released" and state.out_since is not None:
        since, state.out_since = state.out_since, None
        return replace(event, fields=event.fields | {"recover_seconds": round(now.clock - since, 3)})
    return event


def count_faults(closed: list[Incident], state: State, now: Now) -> None:
    """A node that has just failed is the likeliest to fail next, so the scorer is told."""
    if faults := [(now.clock, now.wall) for incident in closed if incident.faulty and not incident.merged_into]:
        state.faults = [fault for fault in state.faults + faults if now.clock - fault[0] < RECENT][-_MOST_FAULTS:]

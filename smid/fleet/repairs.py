"""Which repairs work for which reason, and how long faults take to detect, isolate and recover from."""

from bisect import bisect_right
from collections import Counter, defaultdict
from statistics import median

import msgspec

from ..model.event_types import EventType
from ..model.repair import GPU_TEST, SITE_TEST, Outcome
from ..model.tally import Tally
from .past import DAY, FAULTS, OUTAGES, Fault, Outage, Past

BACK_WITHIN = 7 * DAY

_BY = ("node", "time", "incident", "reason", "subject", "step", "outcome")
# A repair that ran ends in `repair-verified`, and one that could not in a failed step.
_VERIFIED = Tally((EventType.REPAIR_VERIFIED,), _BY)
_BROKE_OFF = Tally((EventType.REPAIR_STEP,), _BY, outcome=Outcome.FAILED)
TALLIES = (*FAULTS, *OUTAGES, _VERIFIED, _BROKE_OFF)

_NO_REPAIRS = {GPU_TEST, SITE_TEST, "cordon", "drain", "idle", "take-slot", "give-slot", "release", "uncordon"}


class Record(msgspec.Struct, frozen=True):
    reason: str
    repair: str
    tried: int
    worked: int
    came_back: int  # of those that worked: the same part failed again within `BACK_WITHIN`


class Spread(msgspec.Struct, frozen=True):
    median: float  # seconds
    p90: float


class Times(msgspec.Struct, frozen=True):
    reason: str
    faults: int
    detect: Spread | None  # from the first sign to the incident's opening
    isolate: Spread | None  # from there to the cordon
    recover: Spread | None  # from the opening to the node's return or, without a cordon, to the closing


class Repairs(msgspec.Struct, frozen=True):
    repairs: list[Record]
    overall: Times
    times: list[Times]


def repairs(past: Past) -> Repairs:
    outages: dict[tuple[str, str | None], list[Outage]] = defaultdict(list)
    for outage in past.outages:
        outages[outage.node, outage.incident].append(outage)
    by_reason = defaultdict(list)
    for fault in past.faults:
        by_reason[fault.reason].append(fault)
    times = [_times(reason, faults, outages) for reason, faults in by_reason.items()]
    return Repairs(
        _records(past), _times("all", past.faults, outages), sorted(times, key=lambda one: (-one.faults, one.reason))
    )


def _records(past: Past) -> list[Record]:
    by_part: dict[tuple[str, str], list[Fault]] = defaultdict(list)
    for fault in past.faults:
        by_part[fault.node, fault.subject].append(fault)
    tried, worked, came_back = Counter[tuple[str, str]](), Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for node, time, incident, reason, subject, step, outcome in past.rows[_VERIFIED] + past.rows[_BROKE_OFF]:
        if not step or step in _NO_REPAIRS or outcome not in (Outcome.DONE, Outcome.FAILED):
            continue
        tried[key := (reason or "by hand", step)] += 1
        if outcome == Outcome.DONE:
            worked[key] += 1
            faults, at = by_part.get((node, subject or ""), []), time / 1000
            first, end = (
                bisect_right(faults, bound, key=lambda fault: fault.opened) for bound in (at, at + BACK_WITHIN)
            )
            came_back[key] += any(
                faults[place].incident != incident and (faults[place].faulty or faults[place].reason == reason)
                for place in range(first, end)
            )
    records = [Record(*key, count, worked[key], came_back[key]) for key, count in tried.items()]
    return sorted(records, key=lambda record: (record.reason, -record.tried, record.repair))


def _times(reason: str, faults: list[Fault], outages: dict[tuple[str, str | None], list[Outage]]) -> Times:
    detect, isolate, recover = [], [], []
    for fault in faults:
        own = outages.get((fault.node, fault.incident))
        end = own[-1].end if own else fault.closed
        detect.append(fault.detected_in)
        isolate.append(own[0].isolated_in if own else None)
        recover.append(None if end is None else max(0.0, end - fault.opened))
    return Times(reason, len(faults), _spread(detect), _spread(isolate), _spread(recover))


def _spread(seconds: list[float | None]) -> Spread | None:
    known = sorted(one for one in seconds if one is not None)
    return Spread(round(median(known), 3), round(known[len(known) * 9 // 10], 3)) if known else None

"""Others' checks run beside smid. Their results join the snapshot, and a stand-in rule reads them from there."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ..health.check import Check, CheckSettings, Rule
from ..health.seen import Seen
from ..model.baseline import Baseline
from ..model.counters import Counters
from ..model.findings import Action, Finding, Judgement, Reason, Severity
from ..model.snapshot import Snapshot
from ..model.text import printable


class Probe(NamedTuple):
    run: Callable[[Snapshot, Baseline, Counters, float], Judgement]
    interval: float
    timeout: float


def failure(cause: str) -> Judgement:
    return Judgement(unknown={"": printable(cause, 200)}, failed=True)


def probed_check(
    name: str,
    reasons: tuple[Reason, ...],
    period: Callable[[Seen], float],
    settings: type[CheckSettings] = CheckSettings,
) -> Check:
    """A check that reports a probe's results. `period` gives the longest that may pass from one to the next."""
    broken = Reason(
        f"{name}-broken",
        Severity.DEGRADED,
        Action.NONE,
        f"The site's check {name} keeps failing to run, so what it looks for goes unseen.",
        "Run it by hand. One that hangs is often waiting for a mount.",
    )

    def judge(seen: Seen) -> Iterator[Finding]:
        if result := seen.snapshot.probes.get(name):
            seen.judgement.judged |= result.judged | {name}
            seen.judgement.unknown |= result.unknown
            seen.judgement.first_look |= result.first_look
            yield from result.findings
            if result.failed:
                yield replace(broken, after=2 * period(seen)).on(name, result.unknown.get("", ""))

    return Check(name, "host", rules=(Rule(judge, (*reasons, broken)),), settings=settings, advisory=True)

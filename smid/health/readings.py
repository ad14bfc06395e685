"""One round of the checks' rules over a snapshot: what they found, and what they showed to be good."""

import logging

from ..model.findings import Finding, Judgement
from ..model.incident import Key, Signal
from ..model.repair import SITE_TEST, Step
from ..model.snapshot import Snapshot
from ..model.state import State
from ..model.text import printable
from .catalog import Catalog
from .check import Check, Rule
from .seen import Seen

log = logging.getLogger(__name__)


def gives(check: Check, rule: Rule, signal: Signal) -> bool:
    """Whether the signal is this rule's to find and to clear."""
    named = any(reason.name == signal.reason.name for reason in rule.reasons)
    return signal.check == check.name and (check.advisory or named)


class Round:
    def __init__(self, catalog: Catalog, state: State, snapshot: Snapshot, starting: bool, clock: float) -> None:
        self.found: dict[Key, Finding] = {}
        self.good: set[Key] = set()  # open signals whose subject was read
        self._catalog = catalog
        self._state = state
        self._snapshot = snapshot
        self._starting = starting
        self._clock = clock

    def judge(self, check: Check, rule: Rule) -> Judgement:
        catalog, snapshot = self._catalog, self._snapshot
        expected, settings = catalog.settings.expect, catalog.settings_of(check)
        seen = Seen(snapshot, self._state.baseline, expected, settings, self._state.this_boot.counters, self._clock)
        seen.starting, seen.scheduled = self._starting, bool(catalog.settings.kubernetes or catalog.settings.slurm)
        seen.testing = self._state.repair.running == Step(SITE_TEST)
        seen.repaired = self._state.repair.disrupted
        try:
            findings = [catalog.overridden(finding) for finding in rule.judge(seen)]
        except Exception as error:
            log.debug("a rule of %s raised", check.name, exc_info=True)
            return Judgement(unknown={"": printable(f"the check failed: {error!r}")})
        judgement = seen.judgement
        judgement.findings = [finding for finding in findings if finding.subject not in snapshot.excluded]
        self.found.update(
            ((check.name, finding.reason.name, finding.subject), finding) for finding in judgement.findings
        )
        # The one place that says a subject is good: this rule read its value, all of it, and not for the first time.
        unproven = judgement.unknown.keys() | judgement.first_look
        for signal in (signal for incident in self._state.incidents for signal in incident.signals):
            read = seen.exhaustive or signal.subject in judgement.judged
            if read and signal.subject not in unproven and gives(check, rule, signal):
                self.good.add(signal.key)
        return judgement

    def may_find(self, signal: Signal) -> bool:
        """Whether the signal's own rules find it again, or cannot look."""
        rules = [(check, rule) for check in self._catalog.checks for rule in check.rules if gives(check, rule, signal)]
        return any(self.judge(check, rule).unknown for check, rule in rules) or signal.key in self.found

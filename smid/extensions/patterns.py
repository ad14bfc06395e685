"""The kernel log patterns that a site writes in its settings."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from ..health.catalog import LATCHES
from ..health.check import Check, Context, LogRule
from ..health.user_text import form_of, masked, user_spans
from ..model.errors import SmidError
from ..model.findings import Clears, Finding, Reason
from ..model.pci import pci_address
from ..model.settings import SitePattern

_QUIET = 3600
_FORMS_KEPT = 256
_ROOM = 256  # bytes for each instruction: a set is only ever run as an automaton, whose states must fit
_ANYWHERE = re.compile(r"(?:\(\?[a-zA-Z]+\))?\^?\.\*")


def pattern_check(patterns: Sequence[SitePattern]) -> Check:
    compiled = _Patterns(patterns)
    rule = LogRule("pattern", ("",), compiled.judge, compiled.reasons, numbers=compiled.matches)
    return Check("patterns", "host", log_rules=(rule,), suspendable=False, advisory=True)


class _Patterns:
    def __init__(self, patterns: Sequence[SitePattern]) -> None:
        # RE2 takes time in proportion to the line whatever the pattern, so no pattern can hang the decision loop.
        import re2

        self.reasons = tuple(map(_reason_of, patterns))
        self._anywhere = [bool(_ANYWHERE.match(pattern.match)) for pattern in patterns]  # a user's text included
        self._each: list[Any] = []
        self._has_user_text: dict[Hashable, bool] = {}  # by form
        options = re2.Options()
        options.log_errors = False
        for pattern in patterns:
            try:
                self._each.append(re2.compile(pattern.match, options))
            except re2.error as error:
                cause = error.args[0].decode(errors="replace")
                raise SmidError(f"pattern {pattern.name!r} is no RE2 regular expression: {cause}") from error
        self._names_a_device = ["pci" in pattern.groupindex for pattern in self._each]
        options.max_mem += _ROOM * sum(pattern.programsize for pattern in self._each)
        self._all = re2.Set.MatchSet(options)  # one pass over a line, however many there are
        for pattern in patterns:
            self._all.Add(pattern.match)
        self._all.Compile()

    def judge(self, message: str, context: Context) -> Iterator[Finding]:
        for index, pci in self._matches(message, masked):
            yield self.reasons[index].on(pci_address(pci) or "")

    def matches(self, message: str) -> list[tuple[int, str]]:
        return self._matches(message, self._masked_in_a_storm)

    def _matches(self, message: str, mask: Callable[[str], str]) -> list[tuple[int, str]]:
        """Each pattern that matches, with the device that it names."""
        # Masking costs more than matching, so only a message that matches as it is gets masked.
        if not (indexes := self._all.Match(message)):
            return []
        found = []
        for index in sorted(indexes):
            text, pattern = message if self._anywhere[index] else mask(message), self._each[index]
            if text == message and not self._names_a_device[index]:
                found.append((index, ""))
            elif match := pattern.match(text):
                found.append((index, match.groupdict().get("pci") or ""))
        return found

    def _masked_in_a_storm(self, message: str) -> str:
        """If one message has no place for a user's text, nor has another of its form."""
        if (form := form_of(message)) not in self._has_user_text:
            if len(self._has_user_text) >= _FORMS_KEPT:
                self._has_user_text.clear()
            self._has_user_text[form] = bool(user_spans(message))
        return masked(message) if self._has_user_text[form] else message


def _reason_of(pattern: SitePattern) -> Reason:
    summary = pattern.summary or f"The kernel log matched the site's pattern {pattern.name}."
    clears = LATCHES.get(pattern.action, Clears.QUIET)
    return Reason(pattern.name, pattern.severity, pattern.action, summary, pattern.advice, clears, steady=_QUIET)

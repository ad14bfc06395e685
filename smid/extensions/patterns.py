"""The kernel log patterns that a site writes in its settings."""

import re
from collections.abc import Iterator, Sequence

from ..health.catalog import LATCHES
from ..health.check import Check, Context, LogRule
from ..health.user_text import masked
from ..model.errors import SmidError
from ..model.findings import Clears, Finding, Reason
from ..model.pci import pci_address
from ..model.settings import SitePattern

_QUIET = 3600
_ANYWHERE = re.compile(r"(?:\(\?[a-zA-Z]+\))?\^?\.\*")


def pattern_check(patterns: Sequence[SitePattern]) -> Check:
    return Check("patterns", "host", log_rules=tuple(map(_pattern_rule, patterns)), suspendable=False, advisory=True)


def _pattern_rule(pattern: SitePattern) -> LogRule:
    # RE2 takes time in proportion to the line whatever the pattern, so no pattern can hang the decision loop.
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern.match, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise SmidError(f"pattern {pattern.name!r} is no RE2 regular expression: {cause}") from error
    summary = pattern.summary or f"The kernel log matched the site's pattern {pattern.name}."
    clears = LATCHES.get(pattern.action, Clears.QUIET)
    reason = Reason(pattern.name, pattern.severity, pattern.action, summary, pattern.advice, clears, steady=_QUIET)

    anywhere = _ANYWHERE.match(pattern.match)  # the site asks for any text, a user's included

    def judge(message: str, context: Context) -> Iterator[Finding]:
        # Masking costs more than matching, so only a message that matches as it is gets masked.
        if (match := compiled.match(message)) and (anywhere or (match := compiled.match(masked(message)))):
            yield reason.on(pci_address(match.groupdict().get("pci") or "") or "")

    return LogRule("pattern", ("",), judge, (reason,))

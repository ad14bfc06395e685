"""Checks that a site writes in its settings: kernel log patterns and Nagios-style scripts."""

import re
from collections.abc import Iterator, Sequence

from ..host.root import CommandError, missing_file, run_command
from ..model.errors import SmidError
from ..model.findings import Action, Clears, Finding, Judgement, Reason, Severity
from ..model.pci import pci_address
from ..model.settings import SitePattern, SiteScript
from .check import Check, Context, LogRule
from .probes import failure, probed_check
from .user_text import masked

LATCHES = {
    Action.RESET_GPU: Clears.RESET,
    Action.RELOAD_MODULE: Clears.RESET,
    Action.REBOOT: Clears.BOOT,
    Action.INSPECT: Clears.PERSON,
}
_QUIET = 3600
_ANYWHERE = re.compile(r"(?:\(\?[a-zA-Z]+\))?\^?\.\*")
_SCRIPT_OUTPUT = 65536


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


def script_check(script: SiteScript) -> Check:
    return probed_check(script.name, _script_reasons(script), lambda seen: script.interval + script.timeout)


def _script_reasons(script: SiteScript) -> tuple[Reason, Reason]:
    name, advice = script.name, script.advice
    return (
        Reason(f"{name}-warning", Severity.DEGRADED, Action.NONE, f"The site's script {name} warns.", advice),
        Reason(f"{name}-critical", Severity.FAULTY, script.action, f"The site's script {name} fails.", advice),
    )


def run_script(script: SiteScript) -> Judgement:
    """Exit status 0 is good, 1 a warning and 2 critical, unless the site says. Anything else is a failure to run."""
    if file := missing_file(script.command):
        return failure(f"{file} is missing, or may not be run")
    try:
        finished = run_command(script.command, script.timeout, limit=_SCRIPT_OUTPUT)
    except CommandError as error:
        return failure(str(error))
    said = finished.output.strip().partition("\n")[0].partition("|")[0].strip()  # performance data follows the bar
    if finished.status not in (0, 1, 2, *script.critical):
        return failure(f"it ended with status {finished.status}: {said}")
    warning, critical = _script_reasons(script)
    reason = critical if finished.status in script.critical else warning
    return Judgement([reason.on("", said[:200])] if finished.status else [], judged={""})

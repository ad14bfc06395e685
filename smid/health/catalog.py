"""The checks in force: built in, plugged in or made from the settings, with the site's overrides."""

import difflib
from collections.abc import Iterable

from msgspec.structs import replace

from ..model.errors import SmidError
from ..model.findings import Action, Clears, Finding, Reason, Severity
from ..model.incident import Signal
from ..model.settings import Settings
from . import own_reasons
from .check import Check, CheckSettings

LATCHES = {
    Action.RESET_GPU: Clears.RESET,
    Action.RELOAD_MODULE: Clears.RESET,
    Action.REBOOT: Clears.BOOT,
    Action.INSPECT: Clears.PERSON,
}


def no_such(what: str, name: str, known: Iterable[str]) -> SmidError:
    close = difflib.get_close_matches(name, list(known), n=1)
    return SmidError(f"there is no {what} {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


class Catalog:
    def __init__(self, settings: Settings, checks: list[tuple[Check, CheckSettings]], only: Iterable[str] = ()) -> None:
        self.settings = settings
        self.known = [check for check, _ in checks]
        names, only = [check.name for check in self.known], list(only)
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise SmidError(f"two checks are named {twice!r}; rename the script or remove the plug-in")
        if unknown := next((name for name in [*settings.checks, *only] if name not in names), None):
            raise no_such("check", unknown, names)
        self._settings = {check.name: its_settings for check, its_settings in checks}
        self.checks = [
            check for check in self.known if (check.name in only if only else self._settings[check.name].enabled)
        ]
        for name, override in settings.reasons.items():
            reason = self.reason(name)
            if override.count > 1 and any(reason in rule.reasons for check in self.known for rule in check.rules):
                raise SmidError(f"reasons.{name}: `count` is for log messages; for a reading, set `after`")

    def settings_of(self, check: Check) -> CheckSettings:
        return self._settings[check.name]

    def reason(self, name: str) -> Reason:
        """As its check defines it."""
        reasons = {reason.name: reason for check in self.known for reason in check.reasons}
        reasons |= {reason.name: reason for reason in own_reasons.REASONS}
        asked = (check.reason_named(name) for check in self.known if check.reason_named)
        if found := reasons.get(name) or next(filter(None, asked), None):
            return found
        raise no_such("reason", name, reasons)

    @property
    def keywords(self) -> tuple[str, ...]:
        rules = (rule for check in self.checks for rule in check.log_rules)
        return tuple(dict.fromkeys(word for rule in rules for word in rule.keywords))

    def counts(self, signal: Signal) -> bool:
        """False once the settings turn off the signal's check, or make its reason a mere event."""
        override = self.settings.reasons.get(signal.reason.name)
        ignored = override is not None and override.severity is Severity.INFO
        return not ignored and signal.check in (own_reasons.CHECK, *(check.name for check in self.checks))

    def has_site_severity(self, reason: Reason) -> bool:
        """Whether the site has said how grave the reason is, or from which count. That word then stands."""
        override = self.settings.reasons.get(reason.name)
        return override is not None and (override.severity is not None or override.count > 1)

    def threshold(self, reason: Reason) -> tuple[int, float]:
        """How often a message must come to count, and within how many seconds."""
        if self.has_site_severity(reason):
            override = self.settings.reasons[reason.name]
            return override.count, override.window
        return reason.repeats, reason.steady

    def overridden(self, finding: Finding, *, logged: bool = False) -> Finding:
        reason = finding.reason
        if (override := self.settings.reasons.get(reason.name)) is None:
            return finding
        severity, action = override.severity or finding.severity, override.action or finding.action
        after = reason.after if override.after is None else float(override.after)
        reason = replace(reason, advice=override.advice or reason.advice, after=after)
        if logged and (severity, action) != (finding.severity, finding.action):
            # What ends an incident follows from what the site says it needs.
            clears = LATCHES.get(action if severity is Severity.FAULTY else Action.NONE, Clears.QUIET)
            reason = replace(reason, clears=clears, steady=float(override.window))
        return replace(finding, reason=reason, severity=severity, action=action)

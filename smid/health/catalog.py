"""The checks in force: built in, plugged in or made from the settings, with the site's overrides."""

import difflib
from collections.abc import Iterable
from importlib.metadata import EntryPoint, entry_points

import msgspec
from msgspec.structs import replace

from ..host.settings_file import in_plain_words
from ..model.errors import SmidError
from ..model.findings import Action, Clears, Finding, Reason, Severity
from ..model.incident import Signal
from ..model.settings import Settings, decode_setting
from . import own_reasons
from .check import Check, CheckSettings
from .plugins import PluginSettings, plugin_check, plugin_reasons
from .site import LATCHES, pattern_check, script_check

# The order in which an operator reads them. Entry points have none.
_ORDER = "gpu xid ecc thermal nvlink nic modules pcie numa services kubelet host npu".split()  # noqa: SIM905


def registered(group: str) -> tuple[list[EntryPoint], list[EntryPoint]]:
    """smid's own entry points of a group, and other packages'. The second are never loaded in this process."""
    points = sorted(entry_points(group=group))
    own = [point for point in points if point.dist and point.dist.name == "smid"]
    taken = {point.name for point in own}
    return own, [point for point in points if point.name not in taken]


def no_such(what: str, name: str, known: Iterable[str]) -> SmidError:
    close = difflib.get_close_matches(name, list(known), n=1)
    return SmidError(f"there is no {what} {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


class Catalog:
    def __init__(self, settings: Settings, only: Iterable[str] = ()) -> None:
        self.settings = settings
        own, self.plugins = registered("smid.checks")
        self.known: list[Check] = sorted((point.load() for point in own), key=lambda it: _ORDER.index(it.name))
        self.known += [plugin_check(point.name) for point in self.plugins]
        self.known += map(script_check, settings.scripts)
        if settings.patterns:
            self.known.append(pattern_check(settings.patterns))
        names, only = [check.name for check in self.known], list(only)
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise SmidError(f"two checks are named {twice!r}; rename the script or remove the plug-in")
        if unknown := next((name for name in [*settings.checks, *only] if name not in names), None):
            raise no_such("check", unknown, names)
        self._settings = {check.name: self._read_settings(check) for check in self.known}
        self.checks = [it for it in self.known if (it.name in only if only else self._settings[it.name].enabled)]
        for name, override in settings.reasons.items():
            reason = self.reason(name)
            if override.count > 1 and any(reason in rule.reasons for check in self.known for rule in check.rules):
                raise SmidError(f"reasons.{name}: `count` is for log messages; for a reading, set `after`")

    def _read_settings(self, check: Check) -> CheckSettings:
        table = self.settings.checks.get(check.name, {})
        if check.settings is PluginSettings:
            shared = {key: value for key, value in table.items() if key in PluginSettings.__struct_fields__}
            if shared != table:  # only the plug-in knows its own keys, and asking it raises for a wrong one
                plugin_reasons(next(it for it in self.plugins if it.name == check.name), self.settings)
            table = shared
        try:
            return msgspec.convert(table, check.settings, dec_hook=decode_setting)
        except msgspec.ValidationError as error:
            raise SmidError(in_plain_words(error, f"checks.{check.name}")) from error

    def settings_of(self, check: Check) -> CheckSettings:
        return self._settings[check.name]

    def reason(self, name: str) -> Reason:
        """As its check defines it."""
        reasons = {reason.name: reason for check in self.known for reason in check.reasons}
        reasons |= {reason.name: reason for reason in own_reasons.REASONS}
        for check in self.known:
            if found := reasons.get(name) or (check.reason_named and check.reason_named(name)):
                return found
        for point in self.plugins:
            reasons |= {reason.name: reason for reason in plugin_reasons(point, self.settings)}
        if name not in reasons:
            raise no_such("reason", name, reasons)
        return reasons[name]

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

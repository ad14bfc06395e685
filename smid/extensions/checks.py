"""A plug-in's check, run in a child process where it can raise, hang or flood and harm nothing."""

import dataclasses
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ..health.check import Check, CheckSettings
from ..health.seen import Seen
from ..model.baseline import Baseline
from ..model.counters import Counters
from ..model.errors import SmidError
from ..model.findings import Judgement, Reason
from ..model.reading import UNSUPPORTED
from ..model.settings import Expected, Seconds, Settings, decode_setting
from ..model.snapshot import Snapshot
from ..model.text import printable
from ..support.child import ChildError, call_in_child
from .probes import Probe, failure, probed_check

_MOST_FINDINGS = 100
_DESCRIBE_TIMEOUT = 10


class PluginSettings(CheckSettings, frozen=True):
    """The keys of a plug-in's table that are smid's."""

    interval: Seconds = Seconds(60)
    timeout: Seconds = Seconds(10)


class CheckQuestion(msgspec.Struct):
    entry_point: str
    table: dict[str, Any]
    root: str = "/"
    snapshot: Snapshot | None = None  # None asks only for its reasons
    baseline: Baseline = msgspec.field(default_factory=Baseline)
    expected: Expected = Expected()
    counters: Counters = msgspec.field(default_factory=Counters)
    clock: float = 0


class CheckAnswer(msgspec.Struct):
    reasons: tuple[Reason, ...] = ()
    bad_settings: str = ""
    judgement: Judgement = msgspec.field(default_factory=Judgement)
    counters: Counters = msgspec.field(default_factory=Counters)


def plugin_check(point: EntryPoint, settings: Settings) -> Check:
    """Stands in for the plug-in in this process."""

    def reason_named(name: str) -> Reason | None:
        return next((reason for reason in plugin_reasons(point, settings) if reason.name == name), None)

    check = probed_check(point.name, (), lambda seen: seen.settings.interval + seen.settings.timeout, PluginSettings)
    return dataclasses.replace(check, reason_named=reason_named)


def _question(point: EntryPoint, settings: Settings) -> CheckQuestion:
    table = settings.checks.get(point.name, {})
    own = {key: value for key, value in table.items() if key not in PluginSettings.__struct_fields__}
    return CheckQuestion(point.value, own, str(settings.host.root), expected=settings.expect)


def plugin_reasons(point: EntryPoint, settings: Settings) -> tuple[Reason, ...]:
    """Ask a plug-in for its reasons. Raises for settings that it rejects; a broken one has none, and fails later."""
    try:
        reply = call_in_child(answer, _question(point, settings), CheckAnswer, _DESCRIBE_TIMEOUT)
    except ChildError:
        return ()
    if reply.bad_settings:
        raise SmidError(f"checks.{point.name}: {reply.bad_settings}")
    return reply.reasons


def plugin_probe(point: EntryPoint, settings: Settings, own: PluginSettings) -> Probe:
    """Runs the check in a child, and brings `counters` up to date."""
    asked = _question(point, settings)

    def run(snapshot: Snapshot, baseline: Baseline, counters: Counters, clock: float) -> Judgement:
        question = replace(asked, snapshot=snapshot, baseline=baseline, counters=counters, clock=clock)
        try:
            reply = call_in_child(answer, question, CheckAnswer, own.timeout)
        except ChildError as error:
            return failure(str(error))
        counters.subjects = reply.counters.subjects
        return reply.judgement

    return Probe(run, own.interval, own.timeout)


def answer(question: CheckQuestion) -> CheckAnswer:
    """Describe or run the check. This alone runs in the child."""
    check: Check = EntryPoint("", question.entry_point, "").load()
    try:
        settings = msgspec.convert(question.table, check.settings, dec_hook=decode_setting)
    except msgspec.ValidationError as error:
        return CheckAnswer(bad_settings=str(error), judgement=failure(str(error)))
    if question.snapshot is None:
        return CheckAnswer(reasons=check.reasons)
    probed = check.probe(Path(question.root)) if check.probe else UNSUPPORTED
    seen = Seen(
        question.snapshot, question.baseline, question.expected, settings, question.counters, question.clock, probed
    )
    findings = seen.judgement.findings
    for rule in check.rules:
        for finding in rule.judge(seen):
            findings.append(replace(finding, subject=printable(finding.subject, 100)))
            if len(findings) > _MOST_FINDINGS:
                raise OverflowError(f"more than {_MOST_FINDINGS} findings")
    return CheckAnswer(judgement=seen.judgement, counters=question.counters)

"""What the report of an incident, and of a node, says."""

from datetime import datetime
from typing import Any
from xml.etree.ElementTree import Element

from ....model.baseline import Part
from ....model.dossier import Dossier
from ....model.incident import Incident, Signal
from ....model.text import counted, headline, span
from .acceptance import test_history
from .html import Content, document, facts, footer, rows, tag, utc, word
from .plots import plots

_TOLD_IN_FULL = 10
_LISTED = 200


def incident_page(dossier: Dossier) -> str:
    (incident,) = dossier.incidents
    report = incident.report()
    return document(
        f"{report.reason} on {dossier.node}",
        tag("p", headline(report.subject, report.summary), style="lede"),
        tag("p", dossier.note, style="quiet"),
        _incident_facts(incident, dossier.parts),
        _times(incident),
        tag("h2", "Evidence"),
        *_evidence(incident),
        *(tag("p", f"NVIDIA's bug report is on the node, in {path}.") for path in dossier.bug_reports),
        tag("h2", "Vitals around the fault"),
        *plots(incident.recording, {report.subject}, incident.opened),
        *test_history(dossier.tests.values()),
        tag("h2", "Timeline"),
        _timeline(dossier.events, incident.opened),
        footer(),
    )


def node_page(dossier: Dossier) -> str:
    status, incidents = dossier.status, dossier.incidents
    still_open = [incident for incident in incidents if incident.closed is None]
    told = [*still_open, *(incident for incident in incidents if incident.closed is not None)][:_TOLD_IN_FULL]
    now = (
        facts(
            ("Verdict", word(status.verdict)),
            ("Mode", f"{status.mode}, on a SIMULATED host" if status.simulated else status.mode),
            ("Driver", status.driver),
            ("smid", status.repair.summary),
            ("Maintenance", status.maintenance),
            *(("Problem", f"{part}: {problem}") for part, problem in status.problems.items()),
        )
        if status
        else tag("p", dossier.note or "No daemon answered, so this is only what it had recorded.")
    )
    return document(
        f"Node {dossier.node}",
        tag("p", f"{counted(len(incidents), 'incident')} on record, {len(still_open)} open.", style="lede"),
        now,
        facts(("Chassis serial", dossier.chassis), ("Kernel", dossier.kernel)),
        *([tag("h2", "Hardware"), _hardware(dossier)] if dossier.parts else []),
        tag("h2", "Vitals of the last minutes"),
        *plots(dossier.recording, {incident.lead.subject for incident in still_open}),
        *([tag("h2", "Incidents"), *_incident_list(incidents)] if incidents else []),
        *(part for incident in told for part in _incident_section(incident, dossier.parts)),
        *test_history(dossier.tests.values()),
        tag("h2", "Latest events"),
        _timeline(dossier.events),
        footer(),
    )


def _incident_facts(incident: Incident, parts: dict[str, Part]) -> Element:
    report = incident.report()
    # The slot may hold another part by now.
    model = incident.lead.model or next(
        (part.name for part in parts.values() if part.uuid and part.uuid == incident.uuid), ""
    )
    closed = f"{utc(incident.closed)} UTC: {incident.resolution}" if incident.closed else "still open"
    return facts(
        ("Incident", incident.id),
        ("Severity", word(report.severity)),
        ("Part", " at ".join(filter(None, [model, report.subject]))),
        ("Serial", incident.serial or ("not reported" if report.pci else None)),
        ("UUID", incident.uuid),
        ("Chassis serial", incident.chassis),
        ("Kernel", incident.kernel),
        ("Driver", incident.driver),
        ("Firmware", incident.firmware),
        ("Workloads hit", ", ".join(incident.workloads) or "none seen"),
        ("Opened", f"{utc(incident.opened)} UTC"),
        ("Closed", closed),
        ("Action", report.action),
        ("Advice", report.advice),
    )


def _times(incident: Incident) -> Element:
    recovered = incident.closed - incident.opened if incident.closed else None
    boxes = (
        ("Time to detect", incident.detected_in, "not known", "from the first sign"),
        ("Time to isolate", incident.isolated_in, "not isolated", "from opening until smid took the node out"),
        ("Time to recover", recovered, "not yet", "from opening to closing"),
    )
    return tag(
        "div",
        *(
            tag("div", name, tag("b", absent if seconds is None else _exact(seconds)), tag("span", what, style="quiet"))
            for name, seconds, absent, what in boxes
        ),
        style="times",
    )


def _exact(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 120 else f"{minutes // 60} h {minutes % 60} min"


def _evidence(incident: Incident) -> list[Element]:
    signals: list[Signal] = sorted(incident.past + incident.signals, key=lambda signal: signal.first)
    told = []
    for signal in signals:
        times = f" {signal.count:,} times in {span(signal.last - signal.first)}." if signal.count > 1 else ""
        told.append(tag("p", tag("b", signal.reason.name), f" {headline(signal.subject, signal.summary)}{times}"))
        told += [tag("pre", line) for line in signal.lines]
    return told


def _timeline(events: list[dict[str, Any]], since: float | None = None) -> Element:
    if not events:
        return tag("p", "No events are on record.", style="quiet")
    lines = []
    for event in events:
        wall, own = datetime.fromisoformat(event["@timestamp"]).timestamp(), event.get("smid", {})
        after: list[Content] = [] if since is None else [f"+{_exact(wall - since)}"]
        result = word(str(own["outcome"])) if "outcome" in own else None
        lines.append([utc(wall), *after, event["event"]["action"], result, event["message"]])
    clocks = ["Time, UTC"] if since is None else ["Time, UTC", "After"]
    return rows([*clocks, "Event", "Result", "What happened"], lines)


def _hardware(dossier: Dossier) -> Element:
    verdicts = {gpu.id: gpu.verdict for gpu in dossier.status.gpus} if dossier.status else {}
    lines = (
        [id, part.name or part.kind, word(verdicts[id]) if id in verdicts else None, part.serial, part.uuid]
        for id, part in sorted(dossier.parts.items())
    )
    return rows(["Address", "Part", "Verdict", "Serial", "UUID"], lines)


def _incident_list(incidents: list[Incident]) -> list[Element]:
    lines: list[list[Content]] = []
    for incident in incidents[:_LISTED]:
        report = incident.report()
        what = headline(report.subject, report.reason)
        lasted = _exact(incident.closed - incident.opened) if incident.closed else "open"
        lines.append([utc(report.opened), report.id, word(report.severity), lasted, what])
    which = f"The latest {len(lines)} are listed. " if len(incidents) > _LISTED else ""
    note = f"{which}Up to {_TOLD_IN_FULL} are told below; `smid report ID` gives one with its timeline and vitals."
    return [rows(["Opened, UTC", "Incident", "Severity", "Lasted", "What"], lines), tag("p", note, style="quiet")]


def _incident_section(incident: Incident, parts: dict[str, Part]) -> list[Element]:
    title = headline(incident.lead.subject, incident.lead.reason.name)
    return [tag("h2", title), _incident_facts(incident, parts), _times(incident), *_evidence(incident)]

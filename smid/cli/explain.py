"""`smid explain`."""

import re
from typing import Any

import click
import msgspec

from ..model.control import GetDossier, GetReason, SiteReason
from ..model.dossier import Dossier
from ..model.findings import Clears, Reason
from ..model.text import headline, listed, printable, span
from .common import console, json_option, print_json
from .events import event_table, reason_name
from .nodes import Node, with_node
from .views.lines import joined
from .views.render import facts, when, word


def how_it_clears(reason: Reason) -> str:
    steady = span(reason.steady)
    return {
        Clears.READING: f"when it has read good for {steady}" if reason.steady else "at the next good reading",
        Clears.QUIET: f"after {steady} without it, a reset or a reboot",
        Clears.RESET: "when the device answers after a reset, a driver reload or a reboot",
        Clears.BOOT: "when the device answers after a reboot",
        Clears.PERSON: "by `smid clear`, or when the part is replaced",
    }[reason.clears]


@click.command()
@with_node
@json_option
@click.argument("what", nargs=-1, required=True)
def explain(node: Node, as_json: bool, what: tuple[str, ...]) -> None:
    """Explain an Xid, a reason or an incident.

    For example: smid explain 79; smid explain remap-pending; smid explain 3fa9c1d2e0
    """
    name = " ".join(what).strip().lower()
    if re.fullmatch(r"[0-9a-f]{10}", name):
        _explain_incident(node.ask(GetDossier(name), Dossier), as_json)
    else:
        _explain_reason(node.ask(GetReason(printable(reason_name(name), 200)), SiteReason), as_json)


def _explain_reason(found: SiteReason, as_json: bool) -> None:
    reason, override = found.reason, found.override
    if as_json:
        print_json(reason)
        return
    counts = joined(
        "; ",
        f"after {span(reason.after)}" if reason.after else "",
        "not while the host starts" if reason.boot_grace else "",
        f"from {reason.repeats:,} within {span(reason.steady)}" if reason.repeats > 1 else "",
        f"from {override.count} in {span(override.window)}" if override and override.count > 1 else "",
    )
    out = console()
    out.print(printable(reason.name), style="bold")
    out.print(
        facts(
            ("What", reason.summary),
            ("Severity", word(reason.severity)),
            (
                "Action",
                reason.action
                + ("; a switch may be the cause, so smid only takes the node out" if reason.remote else ""),
            ),
            ("Advice", reason.advice),
            ("Counts", counts),
            ("Clears", "it is an event, and opens no incident" if reason.severity == "info" else how_it_clears(reason)),
            ("Site", f"overridden in [reasons.{reason.name}]" if override else ""),
            indent=2,
        )
    )


def _times(documents: list[dict[str, Any]]) -> str:
    """The times to detect, isolate and recover, each from the last event that has it, such as the release."""
    found = {key: value for document in documents for key, value in document["smid"].items()}
    times = {verb: found.get(f"{verb}_seconds") for verb in ("detect", "isolate", "recover")}
    return ", ".join(
        f"{f'{seconds:.3g}s' if seconds < 100 else span(seconds)} to {verb}"
        for verb, seconds in times.items()
        if seconds is not None
    )


def _explain_incident(dossier: Dossier, as_json: bool) -> None:
    (incident,), documents = dossier.incidents, dossier.events
    report = incident.report()
    if as_json:
        story = {
            "closed": incident.closed,
            "resolution": incident.resolution,
            "signals": incident.past + incident.signals,
        }
        print_json(msgspec.structs.asdict(report) | story | {"events": documents})
        return
    out = console()
    out.print(printable(f"Incident {incident.id}: {report.reason}"), style="bold")
    if dossier.note:
        out.print(printable(dossier.note), style="dim")
    versions = {"driver": incident.driver, "firmware": incident.firmware, "kernel": incident.kernel}
    closed = f"{when(incident.closed)}: {incident.resolution}" if incident.closed else ""
    out.print(
        facts(
            ("What", headline(report.subject, report.summary)),
            ("Part", joined(", ", incident.uuid, incident.serial and f"serial {incident.serial}")),
            ("Chassis", f"serial {incident.chassis}" if incident.chassis else ""),
            ("Software", ", ".join(f"{name} {version}" for name, version in versions.items() if version)),
            ("Hit", listed(incident.workloads, 50)),
            ("Severity", word(report.severity)),
            ("Action", report.action),
            ("Advice", report.advice),
            ("Opened", when(incident.opened)),
            ("Closed", closed) if closed else ("Clears", how_it_clears(incident.lead.reason)),
            ("Times", _times(documents)),
            *(("Bug report", path) for path in dossier.bug_reports),
            indent=2,
        )
    )
    out.print("\nEvidence", style="bold")
    for signal in incident.past + incident.signals:
        times = f" {signal.count:,} times." if signal.count > 1 else ""
        lines = [("", line) for line in signal.lines]
        out.print(facts((signal.reason.name, headline(signal.subject, signal.summary) + times), *lines, indent=2))
    if documents:
        out.print()
        out.print(event_table(documents))

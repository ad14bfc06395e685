"""`smid explain`."""

import re
from typing import Any

import click
import msgspec

from ..extensions.loading import load_catalog
from ..health.catalog import Catalog
from ..model.findings import Clears, Reason
from ..model.incident import Incident
from ..model.settings import Settings
from ..model.text import headline, listed, printable, span
from ..store.reader import Records
from .common import console, json_option, print_json, with_settings
from .events import event_table, reason_name
from .views.render import facts, joined, when, word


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
@with_settings
@json_option
@click.argument("what", nargs=-1, required=True)
def explain(settings: Settings, as_json: bool, what: tuple[str, ...]) -> None:
    """Explain an Xid, a reason or an incident.

    For example: smid explain 79; smid explain remap-pending; smid explain 3fa9c1d2e0
    """
    name = " ".join(what).strip().lower()
    records = Records(settings.state_dir)
    if re.fullmatch(r"[0-9a-f]{10}", name):
        incident = records.incident(name)
        if incident is None:
            raise click.ClickException(f"there is no incident {name} in {settings.state_dir}")
        _explain_incident(incident, records.events(incident=name), as_json)
    else:
        catalog = load_catalog(settings)
        _explain_reason(catalog, catalog.reason(reason_name(name)), as_json)


def _explain_reason(catalog: Catalog, defined: Reason, as_json: bool) -> None:
    logged = not any(defined in rule.reasons for check in catalog.known for rule in check.rules)
    finding = catalog.overridden(defined.on(""), logged=logged)
    reason = msgspec.structs.replace(finding.reason, severity=finding.severity, action=finding.action)
    if as_json:
        print_json(reason)
        return
    override = catalog.settings.reasons.get(reason.name)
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
            ("Action", reason.action + ("; a switch may be the cause, so smid only cordons" if reason.remote else "")),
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


def _explain_incident(incident: Incident, bodies: list[bytes], as_json: bool) -> None:
    report, documents = incident.report(), [msgspec.json.decode(body) for body in bodies]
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
    versions = {"driver": incident.driver, "firmware": incident.firmware}
    closed = f"{when(incident.closed)}: {incident.resolution}" if incident.closed else ""
    out.print(
        facts(
            ("What", headline(report.subject, report.summary)),
            ("Part", joined(", ", incident.uuid, incident.serial and f"serial {incident.serial}")),
            ("Software", ", ".join(f"{name} {version}" for name, version in versions.items() if version)),
            ("Hit", listed(incident.workloads, 50)),
            ("Severity", word(report.severity)),
            ("Action", report.action),
            ("Advice", report.advice),
            ("Opened", when(incident.opened)),
            ("Closed", closed) if closed else ("Clears", how_it_clears(incident.lead.reason)),
            ("Times", _times(documents)),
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

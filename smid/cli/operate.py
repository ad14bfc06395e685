"""The commands that tell the daemon to do something. They need root."""

import sys
import time

import click
import msgspec

from ..model.control import AnyRequest, Clear, Drill, GetStatus, Hold, Pause, Proposal, Repair, Resume, SetMaintenance
from ..model.errors import SmidError
from ..model.event_types import EventType
from ..model.repair import DRAIN, Outcome
from ..model.settings import Settings
from ..model.status import Status
from ..model.text import printable
from ..store.reader import Records
from .client import ask
from .common import DURATION, confirmed, console, json_option, print_json, with_settings

_LONGEST_NOTE = 200
_REPAIR_ENDS = (EventType.REPAIR_VERIFIED, EventType.REPAIR_CANCELLED, EventType.REPAIR_STOPPED)


def tell_daemon(settings: Settings, request: AnyRequest) -> None:
    click.echo(printable(ask(settings, request, str)))


@click.command()
@with_settings
@click.argument("incident", metavar="ID")
def clear(settings: Settings, incident: str) -> None:
    """Close an incident whose cause you have dealt with."""
    tell_daemon(settings, Clear(printable(incident.strip().lower(), _LONGEST_NOTE)))


@click.command()
@with_settings
@click.option("--for", "seconds", type=DURATION, default="1h", show_default=True, help="When it ends by itself.")
def pause(settings: Settings, seconds: float) -> None:
    """Stop all action on this node for a while."""
    tell_daemon(settings, Pause(seconds))


@click.command()
@with_settings
@click.option("--reason", default="", help="Why, for the events and the status.")
def hold(settings: Settings, reason: str) -> None:
    """Take the node over from smid.

    A node that is out of service stays out until `smid resume`, and its budget slots are freed.
    """
    tell_daemon(settings, Hold(printable(reason, _LONGEST_NOTE)))


@click.command()
@with_settings
def resume(settings: Settings) -> None:
    """End a pause or a hold, and let smid try again or lift its cordon."""
    tell_daemon(settings, Resume())


@click.command()
@with_settings
def drill(settings: Settings) -> None:
    """Send a marked test fault through events and alerts.

    It touches neither the hardware nor the node.
    """
    tell_daemon(settings, Drill())


@click.command()
@with_settings
@json_option
@click.argument("switch", type=click.Choice(["on", "off"]), required=False)
@click.option("--for", "seconds", type=DURATION, help="When it ends by itself. [default: 1h]")
@click.option("--reason", default="", help="Why, for the events and the status.")
def maintenance(settings: Settings, as_json: bool, switch: str | None, seconds: float | None, reason: str) -> None:
    """Make smid let go of the GPUs while you work on the host.

    It closes NVML, and suspends the checks of the drivers and all repairs. Without on or off, it tells which it is.
    """
    if switch is None and (seconds or reason):
        switch = "on"
    if switch and not as_json:
        length = (seconds or 3600) if switch == "on" else 0
        tell_daemon(settings, SetMaintenance(length, printable(reason, _LONGEST_NOTE)))
        return
    if switch:
        raise SmidError("--json goes with `smid maintenance` alone")
    why = ask(settings, GetStatus(), Status).maintenance
    if as_json:
        print_json({"maintenance": bool(why), "reason": why})
    else:
        click.echo(printable(f"Maintenance is on: {why}." if why else "Maintenance is off."))


@click.command()
@with_settings
@json_option
@click.argument("action", required=False)
@click.argument("target", required=False)
@click.option("--dry-run", is_flag=True, help="Only print the steps.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def repair(settings: Settings, as_json: bool, action: str | None, target: str | None, dry_run: bool, yes: bool) -> None:
    """Show the next repair, or run one through the same guards.

    ACTION is restart-service, load-module, reset-gpu, reload-module, reboot, site-command or a plug-in's. TARGET is
    a GPU (index, UUID or address), a NIC, a service or a module; without it, that of the open incident.
    """
    wish = printable(action or "", _LONGEST_NOTE), printable(target or "", _LONGEST_NOTE)
    proposal = ask(settings, Repair(*wish), Proposal)
    if as_json:
        print_json(proposal)
    elif not (proposal.steps or proposal.obstacles):
        click.echo("Nothing calls for a repair.")
    else:
        for obstacle in proposal.obstacles:
            click.echo(printable(f"No repair for {obstacle}."))
        ending = ["leave it to a person"] if proposal.remedy == DRAIN else ["verify", "release"]
        for number, step in enumerate([*proposal.steps, *ending] if proposal.steps else [], 1):
            click.echo(printable(f"{number}. {step}"))
    if dry_run or action is None:
        if proposal.objection and not as_json:
            click.echo(printable(f"smid would not start now: {proposal.objection}."))
        return
    if proposal.objection:
        raise SmidError(f"smid will not run {proposal.remedy}: {proposal.objection}")
    if not (yes or confirmed(f"Do this to {settings.node_name}?")):
        raise SmidError("nothing was done")
    # By its address now: an index may mean another GPU by the time the question is answered.
    records = Records(settings.state_dir)
    position = records.last_position()
    ask(settings, Repair(proposal.remedy, proposal.target.subject, dry_run=False), Proposal)
    if as_json or not sys.stdout.isatty():
        click.echo("Started. `smid` shows how far it is, and `smid events` each step.", err=as_json)
        return
    with console().status("The daemon is on it. Ctrl-C only stops watching."):
        _watch_repair(records, position)


def _watch_repair(records: Records, position: int) -> None:
    while True:
        rows = records.events_after(position, 100)
        for _, body in rows:
            event = msgspec.json.decode(body)
            print(printable(event["message"]))  # click.echo would write past the spinner
            ended = event["event"]["action"] in _REPAIR_ENDS
            if ended or event["smid"].get("outcome") not in (None, "started", Outcome.DONE):
                return
        position = rows[-1][0] if rows else position
        time.sleep(0.25)

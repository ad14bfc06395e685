"""The commands that tell the daemon to do something. They need root or, with `--node`, the role smid-operator."""

import sys
import time

import click

from ..model.control import (
    AnyRequest,
    Clear,
    Drill,
    GetEvents,
    GetStatus,
    Hold,
    NewEvents,
    Pause,
    Proposal,
    Repair,
    Resume,
    SetMaintenance,
)
from ..model.errors import SmidError
from ..model.event_types import BOOKKEEPING, EventType
from ..model.repair import Outcome
from ..model.settings import Settings
from ..model.status import Status
from ..model.text import printable
from .client import NoDaemon, ask
from .common import DURATION, confirmed, console, json_option, print_json, with_settings
from .nodes import Node, with_node

_LONGEST_NOTE = 200
_UNTOLD = (*BOOKKEEPING, EventType.REMOTE_COMMAND)
_REPAIR_ENDS = (EventType.REPAIR_VERIFIED, EventType.REPAIR_CANCELLED, EventType.REPAIR_STOPPED)


def tell_daemon(node: Node, request: AnyRequest) -> None:
    click.echo(printable(node.ask(request, str)))


@click.command()
@with_node
@click.argument("incident", metavar="ID")
def clear(node: Node, incident: str) -> None:
    """Close an incident whose cause you have dealt with."""
    tell_daemon(node, Clear(printable(incident.strip().lower(), _LONGEST_NOTE)))


@click.command()
@with_node
@click.option("--for", "seconds", type=DURATION, default="1h", show_default=True, help="When it ends by itself.")
def pause(node: Node, seconds: float) -> None:
    """Stop all action on this node for a while."""
    tell_daemon(node, Pause(seconds))


@click.command()
@with_node
@click.option("--reason", default="", help="Why, for the events and the status.")
def hold(node: Node, reason: str) -> None:
    """Take the node over from smid.

    A node that is out of service stays out until `smid resume`, and its budget slots are freed.
    """
    tell_daemon(node, Hold(printable(reason, _LONGEST_NOTE)))


@click.command()
@with_node
def resume(node: Node) -> None:
    """End a pause or a hold, and let smid try again or put the node back."""
    tell_daemon(node, Resume())


@click.command()
@with_settings
def drill(settings: Settings) -> None:
    """Send a marked test fault through events and alerts.

    It touches neither the hardware nor the node.
    """
    click.echo(printable(ask(settings, Drill(), str)))


@click.command()
@with_node
@json_option
@click.argument("switch", type=click.Choice(["on", "off"]), required=False)
@click.option("--for", "seconds", type=DURATION, help="When it ends by itself. [default: 1h]")
@click.option("--reason", default="", help="Why, for the events and the status.")
def maintenance(node: Node, as_json: bool, switch: str | None, seconds: float | None, reason: str) -> None:
    """Make smid let go of the GPUs while you work on the host.

    It closes NVML, and suspends the checks of the drivers and all repairs. Without on or off, it tells which it is.
    """
    if switch is None and (seconds or reason):
        switch = "on"
    if switch and not as_json:
        length = (seconds or 3600) if switch == "on" else 0
        tell_daemon(node, SetMaintenance(length, printable(reason, _LONGEST_NOTE)))
        return
    if switch:
        raise SmidError("--json goes with `smid maintenance` alone")
    why = node.ask(GetStatus(), Status).maintenance
    if as_json:
        print_json({"maintenance": bool(why), "reason": why})
    else:
        click.echo(printable(f"Maintenance is on: {why}." if why else "Maintenance is off."))


@click.command()
@with_node
@json_option
@click.argument("action", required=False)
@click.argument("target", required=False)
@click.option("--dry-run", is_flag=True, help="Only print the steps.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def repair(node: Node, as_json: bool, action: str | None, target: str | None, dry_run: bool, yes: bool) -> None:
    """Show the next repair, or run one through the same guards.

    ACTION is restart-service, load-module, reset-gpu, reload-module, reboot, site-command or a plug-in's. TARGET is
    a GPU (index, UUID or address), a NIC, a service or a module; without it, that of the open incident.
    """
    wish = printable(action or "", _LONGEST_NOTE), printable(target or "", _LONGEST_NOTE)
    proposal = node.ask(Repair(*wish), Proposal)
    if as_json:
        print_json(proposal)
    elif not (proposal.steps or proposal.obstacles):
        click.echo("Nothing calls for a repair.")
    else:
        for obstacle in proposal.obstacles:
            click.echo(printable(f"No repair for {obstacle}."))
        for number, step in enumerate(proposal.words, 1):
            click.echo(printable(f"{number}. {step}"))
    if dry_run or action is None:
        if proposal.objection and not as_json:
            click.echo(printable(f"smid would not start now: {proposal.objection}."))
        return
    if proposal.objection:
        raise SmidError(f"smid will not run {proposal.remedy}: {proposal.objection}")
    if not (yes or confirmed(f"Do this to {node.name}?")):
        raise SmidError("nothing was done")
    # By its address now: an index may mean another GPU by the time the question is answered.
    position = node.ask(GetEvents(), NewEvents).position
    node.ask(Repair(proposal.remedy, proposal.target.subject, dry_run=False), Proposal)
    if as_json or not sys.stdout.isatty():
        click.echo("Started. `smid` shows how far it is, and `smid events` each step.", err=as_json)
        return
    with console().status("The daemon is on it. Ctrl-C only stops watching."):
        _watch_repair(node, position)


def _watch_repair(node: Node, position: int) -> None:
    while True:
        try:
            news = node.ask(GetEvents(position), NewEvents)
        except NoDaemon:
            print(f"{node.name} has gone silent, as it does in a reboot. `smid status --node` shows when it is back.")
            return
        for event in (event for event in news.events if event["event"]["action"] not in _UNTOLD):
            print(printable(event["message"]))  # click.echo would write past the spinner
            ended = event["event"]["action"] in _REPAIR_ENDS
            if ended or event["smid"].get("outcome") not in (None, "started", Outcome.DONE):
                return
        position = news.position
        time.sleep(node.poll)

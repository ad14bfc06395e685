"""`smid fleet`, and its questions about the past."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from ..fleet import availability, drift, lemons, repairs, waste
from ..model.text import printable
from .common import console, json_option, print_json, write_file
from .fleet_now import show_nodes
from .fleet_options import with_cluster
from .past_options import Ask, with_past
from .views import fleet as views

T = TypeVar("T")

_SHOWN = 20

all_option = click.option("--all", "everything", is_flag=True, help=f"List more than {_SHOWN} in each table.")


@click.group(invoke_without_command=True)
@with_cluster
@json_option
@click.option("--all", "everything", is_flag=True, help="List the nodes with nothing to report too.")
def fleet(**arguments: Any) -> None:
    """Show every node that needs a look, or learn from the past.

    Alone, it asks Kubernetes or Slurm, and needs no daemon where it runs. --json lists every node.

    Its commands read Elasticsearch or, with --from, saved events.
    """
    context = click.get_current_context()
    if not context.invoked_subcommand:
        show_nodes(**arguments)
    elif any(context.get_parameter_source(name) is ParameterSource.COMMANDLINE for name in context.params):
        raise click.UsageError(f"options go after the command's name: smid fleet {context.invoked_subcommand} …")


def _show(found: T, view: Callable[[T], list[views.Section]], as_json: bool, everything: bool) -> None:
    if as_json:
        print_json(found)
    else:
        views.print_sections(console(), view(found), None if everything else _SHOWN)


@fleet.command("lemons")
@with_past
@all_option
def show_lemons(ask: Ask, **how: bool) -> None:
    """Which nodes and GPUs keep failing, and why."""
    _show(lemons.lemons(ask(lemons.TALLIES)), views.of_lemons, **how)


@fleet.command("drift")
@with_past
@all_option
def show_drift(ask: Ask, **how: bool) -> None:
    """Who differs from the nodes with the same GPUs."""
    _show(drift.drift(ask(drift.TALLIES)), views.of_drift, **how)


@fleet.command("repairs")
@with_past
@all_option
def show_repairs(ask: Ask, **how: bool) -> None:
    """Which repairs work, and how long faults last."""
    _show(repairs.repairs(ask(repairs.TALLIES)), views.of_repairs, **how)


@fleet.command("waste")
@with_past
@all_option
def show_waste(ask: Ask, **how: bool) -> None:
    """GPU-hours lost to faults or held unused, by team."""
    _show(waste.waste(ask(waste.TALLIES)), views.of_waste, **how)


@fleet.command("report")
@with_past
@click.option("-o", "--output", metavar="FILE", help="- is standard output. [default: smid-fleet.html]")
def write_report(ask: Ask, as_json: bool, output: str | None) -> None:
    """All of it, with availability, as one HTML page."""
    from .views.report.fleet import FleetReport, fleet_page

    if as_json and output:
        raise click.UsageError("--json prints what the page is made from, and takes no --output")
    past = ask((*availability.TALLIES, *lemons.TALLIES, *drift.TALLIES, *repairs.TALLIES, *waste.TALLIES))
    report = FleetReport(
        availability.availability(past),
        lemons.lemons(past),
        drift.drift(past),
        repairs.repairs(past),
        waste.waste(past),
    )
    if as_json:
        print_json(report)
        return
    write_file(name := output or "smid-fleet.html", fleet_page(report).encode())
    if name != "-":
        click.echo(printable(f"Wrote {name}"))

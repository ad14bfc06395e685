"""`smid report`."""

import click
from msgspec.structs import replace

from ..model.control import GetDossier, GetRecording, GetStatus
from ..model.dossier import Dossier
from ..model.errors import SmidError
from ..model.incident import Sample
from ..model.status import Status
from ..model.text import printable
from .client import NoDaemon
from .common import json_option, print_json, write_file
from .nodes import Node, with_node
from .views.report.page import incident_page, node_page


@click.command()
@with_node
@json_option
@click.option("-o", "--output", metavar="FILE", help="- is standard output. [default: smid-NODE[-INCIDENT].html]")
@click.argument("incident", required=False)
def report(node: Node, as_json: bool, output: str | None, incident: str | None) -> None:
    """Write an HTML page about an incident, or about the node.

    The page needs no other file, and can be printed or attached to an RMA ticket.
    """
    if as_json and output:
        raise click.UsageError("--json prints what the page is made from, and takes no --output")
    id = printable((incident or "").strip().lower(), 200)
    if incident is not None and not id:
        raise click.UsageError("the incident's id is empty")
    dossier = node.ask(GetDossier(id), Dossier) if id else _of_node(node)
    if as_json:
        print_json(dossier)
        return
    page = (incident_page(dossier) if id else node_page(dossier)).encode()
    name = output or "-".join(filter(None, ["smid", node.name, id])) + ".html"
    write_file(name, page)
    if name != "-":
        click.echo(printable(f"Wrote {name}"))


def _of_node(node: Node) -> Dossier:
    dossier = node.ask(GetDossier(), Dossier)
    if dossier.note:
        return dossier
    try:
        status, recording = node.ask(GetStatus(), Status), node.ask(GetRecording(), list[Sample])
    except NoDaemon as error:
        if not dossier.events:
            raise SmidError(f"{error}, and nothing is recorded in {node.settings.state_dir}") from error
        return dossier
    return replace(dossier, node=status.node, status=status, recording=recording)

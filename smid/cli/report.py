"""`smid report`."""

import click
import msgspec

from ..model.control import GetRecording, GetStatus
from ..model.errors import SmidError
from ..model.incident import Sample
from ..model.settings import Settings
from ..model.status import Status
from ..model.text import printable
from ..store.reader import Records
from .client import NoDaemon, ask
from .common import json_option, print_json, with_settings, write_file
from .views.report.page import Dossier, incident_page, node_page

_NODE_EVENTS = 200


@click.command()
@with_settings
@json_option
@click.option("-o", "--output", metavar="FILE", help="- is standard output. [default: smid-NODE[-INCIDENT].html]")
@click.argument("incident", required=False)
def report(settings: Settings, as_json: bool, output: str | None, incident: str | None) -> None:
    """Write an HTML page about an incident, or about this node.

    The page needs no other file, and can be printed or attached to an RMA ticket.
    """
    if as_json and output:
        raise click.UsageError("--json prints what the page is made from, and takes no --output")
    id = None if incident is None else incident.strip().lower()
    dossier = _of_node(settings) if id is None else _of_incident(settings, id)
    if as_json:
        print_json(dossier)
        return
    page = (incident_page(dossier) if id else node_page(dossier)).encode()
    name = output or "-".join(filter(None, ["smid", settings.node_name, id])) + ".html"
    write_file(name, page)
    if name != "-":
        click.echo(printable(f"Wrote {name}"))


def _of_incident(settings: Settings, id: str) -> Dossier:
    records = Records(settings.state_dir)
    incident = records.incident(printable(id))
    if incident is None:
        raise SmidError(f"there is no incident {id!r} in {settings.state_dir}; `smid report` alone lists them")
    events = [msgspec.json.decode(body) for body in records.events(incident=id)]
    node = events[0]["host"]["name"] if events else settings.node_name  # the folder may be a copy from elsewhere
    # The slot may hold another part by now, which has no place on this one's ticket.
    parts = {
        id: part for id, part in records.state().baseline.parts.items() if part.uuid and part.uuid == incident.uuid
    }
    tests = {uuid: history for uuid, history in records.state().gpu_tests.items() if uuid == incident.uuid}
    return Dossier(node=node, parts=parts, incidents=[incident], events=events, tests=tests)


def _of_node(settings: Settings) -> Dossier:
    records = Records(settings.state_dir)
    events = [msgspec.json.decode(body) for body in records.events(_NODE_EVENTS)]
    try:
        status, recording = ask(settings, GetStatus(), Status), ask(settings, GetRecording(), list[Sample])
    except NoDaemon as error:
        if not events:
            raise SmidError(f"{error}, and nothing is recorded in {settings.state_dir}") from error
        status, recording = None, []
    return Dossier(
        node=status.node if status else events[-1]["host"]["name"],
        parts=records.state().baseline.parts,
        incidents=records.incidents(),
        events=events,
        status=status,
        recording=recording,
        tests=records.state().gpu_tests,
    )

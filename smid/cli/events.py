"""`smid events`."""

import re
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import click
import msgspec
from rich.table import Table
from rich.text import Text

from ..model.clock import wall_of
from ..model.control import GetStatus
from ..model.errors import SmidError
from ..model.event_filter import EventFilter
from ..model.event_types import EventType
from ..model.pci import pci_address
from ..model.settings import Settings
from ..model.status import Status
from ..model.text import listed, printable
from ..store.reader import Records
from ..support.hostlist import expand
from .client import NoDaemon, ask
from .common import console, json_option, with_settings
from .job_ids import job_named
from .periods import with_period
from .views.render import table, when

Document = dict[str, Any]

_SHOWN = 40
_PAGE = 1000
# Shown with their reason, their jobs and the id that `smid explain` takes.
_NAMING = (
    EventType.INCIDENT_OPENED,
    EventType.INCIDENT_ESCALATED,
    EventType.INCIDENT_CLOSED,
    EventType.NODE_CORDONED,
    EventType.FINDING,
)


def _cells(document: Document, *, ids: bool, nodes: bool) -> list[str | Text]:
    event, own, said = document["event"], document["smid"], document["message"]
    if "index" in own and said.startswith(own.get("subject", "-")):
        said = f"GPU {own['index']} at {said}"
    message = Text(printable(said))
    if ids and event["action"] in _NAMING:
        notes = [
            own.get("reason"),
            listed(own.get("workloads", ()), 3),
            f"incident {own['incident']}" if "incident" in own else "",
        ]
        if told := "; ".join(filter(None, notes)):
            message.append(printable(f" [{told}]"), "dim")
    action = Text(printable(event["action"]), "yellow" if event["kind"] == "alert" else "")
    node = [printable(document["host"]["name"])] if nodes else []
    return [when(wall_of(document["@timestamp"]))[5:], *node, action, message]


def event_table(documents: list[Document], *, ids: bool = False, nodes: bool = False, heading: bool = True) -> Table:
    rows = table("Time", "Node", "Event", "Message") if nodes else table("Time", "Event", "Message")
    rows.show_header = heading
    for column in rows.columns[:-1]:
        column.no_wrap = True
    rows.columns[-2].min_width = len(EventType.INCIDENT_ESCALATED)  # so that rows printed later line up
    for document in documents:
        rows.add_row(*_cells(document, ids=ids, nodes=nodes))
    return rows


def reason_name(text: str) -> str:
    """A reason's own name, since people write `xid-79` as `79` or `Xid 79` too."""
    name = text.strip().lower()
    code = re.fullmatch(r"(?:xid[ :=-]*)?(\d{1,9})", name)
    return f"xid-{int(code[1])}" if code else name


def _device(settings: Settings, name: str | None) -> str | None:
    if name is None:
        return None
    if address := pci_address(name):
        return address if "." in address else f"{address}.0"
    if not (name.isdecimal() and len(name) < 3):  # a serial number is digits too
        return name
    try:
        found = [gpu.pci for gpu in ask(settings, GetStatus(), Status).gpus if gpu.index == int(name)]
    except NoDaemon as error:
        raise SmidError(f"{error}, so name the GPU by address, UUID or serial") from error
    if not found:
        raise SmidError(f"no GPU has the index {name} now; name it by address, UUID or serial")
    return found[0]


@click.command()
@with_settings
@json_option
@with_period
@click.option("--gpu", metavar="ID", help="By index, PCI address, UUID or serial.")
@click.option("--reason", metavar="NAME", type=reason_name, help="Such as xid-79.")
@click.option("--incident", metavar="ID", type=str.lower, help="Only this incident's.")
@click.option("--job", metavar="JOB", type=job_named, help="A Slurm job id, a pod or its owner.")
@click.option(
    "--node", metavar="NAME", multiple=True, help="With --cluster: only this node, or a list such as gpu[1-4]."
)
@click.option("--cluster", is_flag=True, help="Ask Elasticsearch, about every node.")
@click.option("--all", "everything", is_flag=True, help="Show inventory and gpu-use events too, as --json does.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new events.")
@click.option(
    "-n",
    "--last",
    type=click.IntRange(1, 10**9),
    help=f"Only the last N. [default: {_SHOWN}; all with --json or --since]",
)
def events(
    settings: Settings, as_json: bool, cluster: bool, everything: bool, follow: bool, last: int | None, **filters: Any
) -> None:
    """Show what has happened on this node, or in the cluster."""
    names = filters.pop("node")
    wanted = EventFilter(
        nodes=frozenset(expand(",".join(names)) if names else ()),
        gpu=_device(settings, filters.pop("gpu")),
        bookkeeping=bool(as_json or everything or filters["job"]),
        **filters,
    )
    last = last or (None if as_json or wanted.since else _SHOWN)
    if cluster:
        pages = _from_cluster(settings, wanted, last, follow)
    else:
        if wanted.nodes and settings.node_name not in wanted.nodes:
            click.echo(f"smid: this is the store of {settings.node_name}; --cluster asks Elasticsearch", err=True)
        pages = _from_store(Records(settings.state_dir), wanted, last, follow)
    shown = False
    for page in filter(None, pages):
        _show(page, as_json, cluster, heading=not shown)
        shown = True
    if not (shown or as_json):
        click.echo("No such events are recorded.")


def _show(documents: list[Document], as_json: bool, nodes: bool, heading: bool) -> None:
    if as_json:
        click.echo(msgspec.json.Encoder().encode_lines(documents), nl=False)
    elif sys.stdout.isatty():
        console().print(event_table(documents, ids=True, nodes=nodes, heading=heading))
    else:  # a line each, for grep
        click.echo("\n".join("  ".join(map(str, _cells(document, ids=True, nodes=nodes))) for document in documents))


def _from_store(records: Records, wanted: EventFilter, last: int | None, follow: bool) -> Iterator[list[Document]]:
    end, position = records.last_position(), 0
    if last:
        found = (at for at, body in records.newest_first(end, wanted) if wanted(msgspec.json.decode(body)))
        position = min(islice(found, last), default=end + 1) - 1
    while True:
        for page in records.pages(position, end, wanted):
            yield list(filter(wanted, (msgspec.json.decode(body) for _, body in page)))
        if not follow:
            return
        time.sleep(0.25)
        position, end = end, max(end, records.last_position())


def _from_cluster(settings: Settings, wanted: EventFilter, last: int | None, follow: bool) -> Iterable[list[Document]]:
    if settings.elasticsearch is None:
        raise SmidError("--cluster needs the table [elasticsearch] in the settings")
    if follow:
        raise SmidError("--follow is for this node's own events, not for --cluster")
    from ..outputs.elasticsearch.client import search_events

    found = search_events(settings.elasticsearch, wanted, last)
    return iter(lambda: list(islice(found, _PAGE)), [])

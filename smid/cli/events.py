"""`smid events`."""

import re
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import click
import msgspec
from rich.table import Table
from rich.text import Text

from ..model.control import GetStatus
from ..model.errors import SmidError
from ..model.event_types import EventType
from ..model.pci import pci_address
from ..model.settings import Seconds, Settings
from ..model.status import Status
from ..model.text import printable
from ..store.reader import Records
from .client import NoDaemon, ask
from .common import console, json_option, print_json, with_settings
from .views.render import table, when

Document = dict[str, Any]

_SHOWN = 40
# Shown with the id that `smid explain` takes.
_NAMING = (EventType.INCIDENT_OPENED, EventType.INCIDENT_CLOSED, EventType.NODE_CORDONED)
_PAGE = 1000
_MOST_FROM_CLUSTER = 10_000  # Elasticsearch's own limit for one search


def _wall(document: Document) -> float:
    return datetime.fromisoformat(document["@timestamp"]).timestamp()


@dataclass
class Filter:
    since: float | None
    until: float | None
    node: str | None
    gpu: str | None
    reason: str | None
    incident: str | None

    def __call__(self, document: Document) -> bool:
        own = document["smid"]
        return (
            (self.since is None or _wall(document) >= self.since)
            and (self.until is None or _wall(document) <= self.until)
            and self.node in (None, document["host"]["name"])
            and (self.gpu is None or self.gpu in (own.get("pci"), own.get("uuid"), own.get("serial")))
            and (self.reason is None or self.reason in (own.get("reason"), own.get("signal")))
            and self.incident in (None, own.get("incident"))
        )


def _cells(document: Document, *, ids: bool, nodes: bool) -> list[str | Text]:
    event, message = document["event"], Text(printable(document["message"]))
    if ids and event["action"] in _NAMING and (id := document["smid"].get("incident")):
        message.append(printable(f" [incident {id}]"), "dim")
    action = Text(printable(event["action"]), "yellow" if event["kind"] == "alert" else "")
    node = [printable(document["host"]["name"])] if nodes else []
    return [when(_wall(document))[5:], *node, action, message]


def event_table(documents: list[Document], *, ids: bool = False, nodes: bool = False, heading: bool = True) -> Table:
    rows = table("Time", "Node", "Event", "Message") if nodes else table("Time", "Event", "Message")
    rows.show_header = heading
    for column in rows.columns[:-1]:
        column.no_wrap = True
    rows.columns[-2].min_width = len(EventType.INCIDENT_ESCALATED)  # so that rows printed later line up
    for document in documents:
        rows.add_row(*_cells(document, ids=ids, nodes=nodes))
    return rows


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    with suppress(ValueError):
        return time.time() - Seconds.parse(text.removesuffix(" ago"))
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter(f'{text!r} is no time; write "12h" ago, "2026-03-04" or "2026-03-04 22:30"') from None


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


def _pages(records: Records, wanted: Filter) -> Iterator[list[Document] | None]:
    """The wanted events, page by page without end; None each time that it has caught up."""
    position = 0
    while True:
        rows = records.events_after(position, _PAGE)
        position = rows[-1][0] if rows else position
        yield list(filter(wanted, (msgspec.json.decode(body) for _, body in rows))) if rows else None


@click.command()
@with_settings
@json_option
@click.option(
    "--since", metavar="WHEN", callback=_moment, help='So long ago ("12h"), or a local time ("2026-03-04 22:30").'
)
@click.option("--until", metavar="WHEN", callback=_moment, help="Likewise.")
@click.option("--gpu", metavar="ID", help="By index, PCI address, UUID or serial.")
@click.option("--reason", metavar="NAME", type=reason_name, help="Such as xid-79.")
@click.option("--incident", metavar="ID", type=str.lower, help="Only this incident's.")
@click.option("--node", metavar="NAME", help="With --cluster: only this node.")
@click.option("--cluster", is_flag=True, help="Ask Elasticsearch, about every node.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new events.")
@click.option(
    "-n",
    "--last",
    type=click.IntRange(1, 10**9),
    help=f"Only the last N. [default: {_SHOWN}; all with --json or --since]",
)
def events(settings: Settings, as_json: bool, cluster: bool, follow: bool, last: int | None, **filters: Any) -> None:
    """Show what has happened on this node, or in the cluster."""
    wanted = Filter(gpu=_device(settings, filters.pop("gpu")), **filters)
    last = last or (None if as_json or wanted.since else _SHOWN)

    def show(documents: list[Document], heading: bool = True) -> None:
        if as_json:
            for document in documents:
                print_json(document)
        elif documents and not sys.stdout.isatty():  # a line each, for grep
            for document in documents:
                click.echo("  ".join(map(str, _cells(document, ids=True, nodes=cluster))))
        elif documents:
            console().print(event_table(documents, ids=True, nodes=cluster, heading=heading))
        elif heading and not follow:
            click.echo("No such events are recorded.")

    if cluster:
        show(_from_cluster(settings, wanted, last, follow))
        return
    pages = _pages(Records(settings.state_dir), wanted)
    show(list(deque((document for page in iter(pages.__next__, None) for document in page), maxlen=last)))
    for page in pages if follow else ():
        if page is None:
            time.sleep(0.25)
        else:
            show(page, heading=False)


def _from_cluster(settings: Settings, wanted: Filter, last: int | None, follow: bool) -> list[Document]:
    if settings.elasticsearch is None:
        raise SmidError("--cluster needs the table [elasticsearch] in the settings")
    if follow:
        raise SmidError("--follow is for this node's own events, not for --cluster")
    from ..outputs.elasticsearch.client import search_events

    limit = min(last or _MOST_FROM_CLUSTER, _MOST_FROM_CLUSTER)
    found = search_events(settings.elasticsearch, limit=limit, **asdict(wanted))
    if len(found) == _MOST_FROM_CLUSTER:
        click.echo(f"smid: these are only the last {limit:,}; narrow the search for earlier ones", err=True)
    return found

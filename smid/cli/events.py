"""`smid events`."""

from datetime import datetime
from typing import Any

import click
import msgspec
from rich.table import Table
from rich.text import Text

from ..model.settings import Settings
from ..model.text import printable
from ..store.reader import Records
from .common import console, json_option, with_settings
from .render import table, when

_SHOWN = 40


def event_table(documents: list[dict[str, Any]]) -> Table:
    rows = table("Time", "Event", "Message")
    rows.columns[0].no_wrap = rows.columns[1].no_wrap = True
    for document in documents:
        wall = datetime.fromisoformat(document["@timestamp"]).timestamp()
        action = Text(printable(document["event"]["action"]), "yellow" if document["event"]["kind"] == "alert" else "")
        rows.add_row(when(wall)[5:], action, printable(document["message"]))
    return rows


@click.command()
@with_settings
@json_option
@click.option(
    "-n", "--last", type=click.IntRange(1, 10**9), help=f"Only the last N. [default: {_SHOWN}; all with --json]"
)
def events(settings: Settings, as_json: bool, last: int | None) -> None:
    """Show what has happened on this node."""
    bodies = Records(settings.state_dir).events(last or (None if as_json else _SHOWN))
    if as_json:
        for body in bodies:
            click.echo(body)
    elif bodies:
        console().print(event_table([msgspec.json.decode(body) for body in bodies]))
    else:
        click.echo(f"No events are recorded in {settings.state_dir}.")

"""`smid status`, which is also plain `smid`."""

import gc

import click
from msgspec.structs import replace

from ..model.control import GetSnapshot, GetStatus
from ..model.errors import SmidError
from ..model.status import Status
from .client import NoDaemon
from .common import EXIT_CODES, console, json_option, print_json
from .nodes import Node, with_node

_PATIENCE = 15  # seconds; a daemon answers once it has taken its first reading


def show(status: Status, as_json: bool, note: str = "") -> int:
    if as_json:
        print_json(status)
    else:
        from .views.render import print_status

        print_status(console(), status, note)
    return EXIT_CODES[status.verdict]


def _list_fields(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from .query_fields import FIELDS

        for field in FIELDS:
            click.echo(f"{' or '.join((field.name, *field.aliases))}\n    {field.help}")
        context.exit()


@click.command()
@with_node
@json_option
@click.option("-i", "--id", "ids", metavar="ID,…", help="Only these GPUs: by index, UUID, serial or PCI address.")
@click.option("--query-gpu", "fields", metavar="FIELD,…", help="Print these fields, as nvidia-smi does.")
@click.option("--format", "form", metavar="csv[,noheader][,nounits]", help="The form of --query-gpu's output.")
@click.option(
    "--help-query-gpu", is_flag=True, is_eager=True, expose_value=False, callback=_list_fields, help="List the fields."
)
def status(node: Node, as_json: bool, ids: str | None, fields: str | None, form: str | None) -> int:
    """Show each GPU, what is wrong and what to do.

    Exits 0 healthy, 1 degraded, 2 faulty, 3 unknown. A query exits 0, as nvidia-smi's does.
    """
    if (fields is None) != (form is None) or (fields is not None and as_json):
        raise SmidError("--query-gpu and --format=csv go together, and not with --json")
    gc.disable()  # it ends in a moment, and collecting while rich is imported would only slow that
    note, snapshot = "", None
    try:
        found = node.ask(GetStatus(), Status, _PATIENCE)
    except NoDaemon as absence:
        if node.remote:
            if fields is not None or ids is not None:
                raise
            return show(node.last_status(absence), as_json)
        from .check import look_now

        found, snapshot = look_now(node.settings)
        note = f"Looked at the host itself: {absence}."
    if fields is None and ids is None:
        return show(found, as_json, note)

    from ..model.snapshot import Snapshot
    from .query import query_gpus, select

    snapshot = snapshot or node.ask(GetSnapshot(), Snapshot, _PATIENCE)
    verdicts = {gpu.id: gpu.verdict.value for gpu in found.gpus}
    if fields is not None and form is not None:
        if not verdicts:
            raise SmidError("no GPU was found")
        click.echo(query_gpus(snapshot, verdicts, fields, form, ids))
        return 0
    chosen = select(ids or "", snapshot, verdicts)
    incidents = [
        incident for incident in found.incidents if incident.subject in chosen or incident.subject not in verdicts
    ]
    return show(
        replace(found, gpus=[gpu for gpu in found.gpus if gpu.id in chosen], incidents=incidents), as_json, note
    )

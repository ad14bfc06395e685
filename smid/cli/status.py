"""`smid status`, which is also plain `smid`."""

import gc
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import click
from msgspec import Raw
from msgspec.structs import replace

from ..model.control import GetSnapshot, GetStatus
from ..model.errors import SmidError
from ..model.findings import Verdict
from ..model.status import Status
from .client import NoDaemon
from .common import DURATION, json_option, print_json
from .exit_codes import EXIT_CODES
from .nodes import Node, with_node
from .views.lines import print_lines, screen_width
from .views.status import status_lines

_PATIENCE = 15  # seconds; a daemon answers once it has taken its first reading


def show(status: Status, as_json: bool, note: str = "") -> int:
    if as_json:
        print_json(status)
    else:
        print_lines(status_lines(status, note, screen_width()))
    return EXIT_CODES[status.verdict]


class _Wish(NamedTuple):
    as_json: bool
    ids: str | None
    listing: bool
    gpu_fields: str | None
    app_fields: str | None
    form: str

    @property
    def queries(self) -> int:
        return self.listing + (self.gpu_fields is not None) + (self.app_fields is not None)


def _list_fields(context: click.Context, option: click.Parameter, wanted: bool) -> None:
    if wanted:
        from .query_fields import APP_FIELDS, FIELDS

        for field in FIELDS if option.name == "help_query_gpu" else APP_FIELDS:
            click.echo(f"{' or '.join((field.name, *field.aliases))}\n    {field.help}")
        context.exit()


def _help_option(name: str) -> Callable[[Callable[..., int]], Callable[..., int]]:
    return click.option(
        name, is_flag=True, is_eager=True, expose_value=False, callback=_list_fields, help="List its fields."
    )


@click.command()
@with_node
@json_option
@click.option("-i", "--id", "ids", metavar="ID,…", help="Only these GPUs: by index, UUID, serial or PCI address.")
@click.option("-L", "--list-gpus", "listing", is_flag=True, help="Print a line for each GPU, as nvidia-smi does.")
@click.option("--query-gpu", "gpu_fields", metavar="FIELD,…", help="Print these fields, as nvidia-smi does.")
@_help_option("--help-query-gpu")
@click.option("--query-compute-apps", "app_fields", metavar="FIELD,…", help="The same, for each process on a GPU.")
@_help_option("--help-query-compute-apps")
@click.option("--format", "form", metavar="csv[,noheader][,nounits]", help="The form of a query. [default: csv]")
@click.option(
    "-l",
    "--loop",
    type=DURATION,
    is_flag=False,
    flag_value="5",
    metavar="[SECONDS]",
    help="Repeat, every 5 s unless told.",
)
def status(
    node: Node,
    as_json: bool,
    ids: str | None,
    listing: bool,
    gpu_fields: str | None,
    app_fields: str | None,
    form: str | None,
    loop: float | None,
) -> int:
    """Show each GPU, what is wrong and what to do.

    Exits 0 healthy, 1 degraded, 2 faulty, 3 unknown. A query exits 0, as nvidia-smi's does.
    """
    wish = _Wish(as_json, ids, listing, gpu_fields, app_fields, "csv" if form is None else form)
    if wish.queries + as_json > 1:
        raise SmidError("give only one of -L, --query-gpu, --query-compute-apps and --json")
    if form is not None and gpu_fields is None and app_fields is None:
        raise SmidError("--format goes with --query-gpu or --query-compute-apps")
    if loop is None:
        gc.disable()  # it ends in a moment, and collecting would only slow that
        return _answer(node, wish)
    if node.remote:
        raise SmidError("-l does not go with --node, since each round would be a request to the API server")
    while True:
        due = time.monotonic() + loop
        with suppress(NoDaemon):
            node.ask(GetSnapshot(fresh=True), Raw, _PATIENCE)
        _answer(node, wish)
        if not (wish.queries or as_json):
            click.echo()
        wish = wish._replace(form=f"{wish.form},noheader" if "noheader" not in wish.form else wish.form)
        time.sleep(max(due - time.monotonic(), 0))


def _answer(node: Node, wish: _Wish) -> int:
    note, snapshot, whole = "", None, not wish.queries and wish.ids is None
    try:
        found = node.ask(GetStatus(), Status, _PATIENCE)
    except NoDaemon as absence:
        if node.remote:
            if not whole:
                raise
            return show(node.last_status(absence), wish.as_json)
        from .check import look_now

        found, snapshot = look_now(node.settings)
        note = f"Looked at the host itself: {absence}."
    if whole:
        return show(found, wish.as_json, note)

    from ..model.snapshot import Snapshot
    from .query import list_gpus, query_apps, query_gpus, select

    snapshot = snapshot or node.ask(GetSnapshot(), Snapshot, _PATIENCE)
    verdicts = {gpu.id: gpu.verdict.value for gpu in found.gpus}
    if wish.queries and not verdicts:
        raise SmidError("no GPU was found")
    if wish.listing:
        lines, silent = list_gpus(snapshot, verdicts, wish.ids)
        for line in lines:
            click.echo(line)
        for device in silent:
            click.echo(f"smid: {device} does not answer; `smid` says why", err=True)
        return EXIT_CODES[Verdict.UNKNOWN] if silent else 0
    for query, fields in ((query_gpus, wish.gpu_fields), (query_apps, wish.app_fields)):
        if fields is not None:
            rows = query(snapshot, verdicts, fields, wish.form, wish.ids)
            click.echo(rows, nl=bool(rows))
            return 0
    chosen = select(wish.ids or "", snapshot, verdicts)
    incidents = [
        incident for incident in found.incidents if incident.subject in chosen or incident.subject not in verdicts
    ]
    gpus = [gpu for gpu in found.gpus if gpu.id in chosen]
    return show(replace(found, gpus=gpus, incidents=incidents), wish.as_json, note)

"""`smid doctor`."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from .. import __version__
from ..daemon.once import Look
from ..extensions.loading import load_catalog
from ..extensions.remediations import load_remediations
from ..model.control import GetSnapshot, GetStatus
from ..model.errors import SmidError
from ..model.findings import Verdict
from ..model.node import NodeView
from ..model.reading import Unknown
from ..model.settings import Mode, Settings
from ..model.snapshot import Snapshot
from ..model.state import State
from ..model.status import Status
from ..model.text import printable
from ..store.reader import Records
from ..support.deadline import Reads
from . import doctor_cluster, doctor_host, doctor_outputs, doctor_repairs
from .client import NotRunning, ask
from .common import console, json_option, print_json, with_settings
from .doctor_case import Case, Grade, Item
from .exit_codes import EXIT_CODES

_ASK, _LOOK, _EXAMINE = 5, 15, 20  # seconds
_VERDICTS = {Grade.WARNING: Verdict.DEGRADED, Grade.FAILING: Verdict.FAULTY, Grade.UNKNOWN: Verdict.UNKNOWN}
_STYLES = {
    Grade.OK: "green",
    Grade.NOTE: "dim",
    Grade.WARNING: "yellow",
    Grade.UNKNOWN: "magenta",
    Grade.FAILING: "bold red",
}


@click.command()
@with_settings
@json_option
def doctor(settings: Settings, as_json: bool) -> int:
    """Say what of smid itself is not working, and how to mend it.

    It changes nothing. Exits 0 if all is well, 1 for a warning, 2 if something fails, 3 if it could not tell.
    """
    items = examine(settings)
    worst = max((item.status for item in items if item.status in _VERDICTS), key=list(Grade).index, default=Grade.OK)
    if as_json:
        print_json({"status": worst, "node": settings.node_name, "mode": settings.mode, "items": items})
    else:
        _print(settings, items)
    return EXIT_CODES[_VERDICTS.get(worst, Verdict.HEALTHY)]


def examine(settings: Settings) -> list[Item]:
    state, unreadable = State(), ""
    try:
        state = Records(settings.state_dir).state()
    except SmidError as error:
        unreadable = str(error)
    case, daemon = _take_case(settings, state)
    remedies = load_remediations(settings)
    steps = {f"{name} {it.subject}": (name, it) for name, its in doctor_repairs.targets(case).items() for it in its}
    before: dict[str, Callable[[], Any]] = {
        "store": partial(doctor_host.store, case, unreadable),
        "NVML": partial(doctor_host.nvml, case),
        "CUDA": partial(doctor_host.cuda, case),
        "kernel log": partial(doctor_host.kernel_log, case),
        "checks": partial(doctor_host.checks, case),
    }
    outputs = {
        f"output {name}": partial(doctor_outputs.examine, case, name, output)
        for name, output in doctor_outputs.outputs_of(settings).items()
    }
    preflights = {
        key: partial(doctor_repairs.preflight, case, remedies[name], target) for key, (name, target) in steps.items()
    }
    others: dict[str, Callable[[], Any]] = {
        "scheduler": partial(doctor_cluster.scheduler, case),
        "programs": partial(doctor_repairs.programs, case),
    }
    found = Reads().run({**before, **others, **outputs, **preflights}, _EXAMINE)

    def items_of(*names: str) -> list[Item]:
        return [item for name in names for item in _known(name, found[name], lambda item: [item])]

    scheduler, node = _known("scheduler", found["scheduler"], lambda item: ([item], NodeView()))
    answers = [(target, _known(name, found[key], lambda item: item)) for key, (name, target) in steps.items()]
    told = {"store", "scheduler", *(name.removeprefix("output ") for name in outputs)}
    return [
        *daemon,
        *items_of(*before),
        *scheduler,
        *items_of(*outputs),
        *(Item(part, Grade.FAILING, problem) for part, problem in case.status.problems.items() if part not in told),
        *doctor_repairs.guards(case, node, remedies, unreadable),
        *doctor_repairs.folded(answers),
        *items_of("programs"),
    ]


def _known(name: str, result: Any, otherwise: Callable[[Item], Any]) -> Any:
    return otherwise(Item(name, Grade.UNKNOWN, result.cause)) if isinstance(result, Unknown) else result


def _take_case(settings: Settings, state: State) -> tuple[Case, list[Item]]:
    """What the daemon sees is what counts. Without one, the doctor looks for itself."""
    catalog = load_catalog(settings)  # in any case, since it refuses the settings that the daemon would
    try:
        status, snapshot = ask(settings, GetStatus(), Status, _ASK), ask(settings, GetSnapshot(), Snapshot, _ASK)
    except SmidError as absence:
        look = Look(catalog, state, _LOOK)
        capture = look.capture(whole_log=False, alone=False)
        case = Case(settings, look.judge(capture.snapshot, [], "host"), capture.snapshot, state, os.geteuid() == 0)
        return case, [Item("daemon", Grade.FAILING, str(absence), _how_to_start(absence))]
    owner = settings.socket.stat().st_uid
    items = [Item("daemon", Grade.OK, f"runs in mode {status.mode}, and finds the node {status.verdict}")]
    if status.mode is not settings.mode:
        stale = f"runs in mode {status.mode}, but the settings say {settings.mode}"
        items = [Item("daemon", Grade.WARNING, stale, "Run `systemctl reload smid`.")]
    if owner != 0 and status.mode is Mode.REPAIR:
        items.append(Item("daemon", Grade.FAILING, f"runs as user {owner}, who cannot repair", "Run it as root."))
    return Case(settings, status, snapshot, state, os.geteuid() in (0, owner)), items


def _how_to_start(absence: SmidError) -> str:
    if isinstance(absence, NotRunning):
        return "Run `systemctl enable --now smid`. If it stops again, `journalctl -u smid` or its pod's log says why."
    return "It may be starting. If this lasts, run `systemctl restart smid`, or delete its pod."


def _print(settings: Settings, items: list[Item]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for item in items:
        mend = Text(f"\n{printable(item.mend)}" if item.mend else "", "dim" if item.status is Grade.NOTE else "bold")
        grid.add_row(Text(item.status, _STYLES[item.status]), item.name, Text(printable(item.detail)) + mend)
    out = console()
    out.print(f"smid {__version__}   {settings.node_name}   mode {settings.mode}\n", style="bold")
    out.print(grid)

"""`smid check` and `smid snapshot`: one look at the host, or at a capture of one."""

import os
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec.structs import replace

from ..captures.scrub.capture import scrub
from ..captures.snapshots import dump_capture, load_capture
from ..daemon.once import Look, judge_capture
from ..extensions.loading import load_catalog
from ..health.matcher import Matcher
from ..model.control import GetSnapshot
from ..model.errors import SmidError
from ..model.findings import Verdict, rank
from ..model.settings import Expected, Settings
from ..model.snapshot import Snapshot
from ..model.status import Status
from ..model.text import printable
from ..store.reader import Records
from ..support.settings_file import load_settings
from .client import NoDaemon, NotRunning, ask
from .common import DURATION, config_path_option, json_option, opened, spoken, with_settings, write_file
from .exit_codes import EXIT_CODES
from .prolog import against_jobs
from .status import show

DEADLINE = 28.0  # which leaves time to start and to print within 30 seconds
_QUICK = 2


def look_now(settings: Settings, only: Sequence[str] = (), deadline: float = DEADLINE) -> tuple[Status, Snapshot]:
    look = Look(load_catalog(settings, only), Records(settings.state_dir).state(), deadline)
    alone = False
    try:
        snapshot = ask(settings, GetSnapshot(), Snapshot, _QUICK)
        if os.geteuid() not in (0, settings.socket.stat().st_uid):
            # Only root may read the kernel log and some of NVML. The daemon has just done so.
            return look.judge(snapshot, [], "daemon"), snapshot
    except NoDaemon as absence:
        alone = isinstance(absence, NotRunning)
    capture = look.capture(whole_log=False, alone=alone)
    return look.judge(capture.snapshot, capture.log, "host"), capture.snapshot


@click.command()
@config_path_option
@json_option
@click.option("--only", metavar="CHECK,…", help="Run only these checks.")
@click.option("--from", "source", metavar="FILE", help="Judge a `smid snapshot` or `nvidia-smi -q -x` output.")
@click.option("--deadline", type=DURATION, default="30s", show_default=True, help="End by then, whatever hangs.")
@click.option("--line", is_flag=True, help="Print one line, the same on all nodes in the same state, for clush -b.")
@click.option("--prolog", is_flag=True, help="For Slurm: fail only if a GPU is gone, or smid has drained the node.")
@click.option("--epilog", is_flag=True, help="For Slurm: fail only for a broken GPU that no daemon will drain for.")
def check(
    config: Path | None,
    as_json: bool,
    only: str | None,
    source: str | None,
    deadline: float,
    line: bool,
    prolog: bool,
    epilog: bool,
) -> int:
    """Run the checks once, and change nothing.

    Exits 0 healthy, 1 degraded, 2 faulty, 3 unknown.
    """
    if prolog or epilog:
        return _for_slurm(config, epilog=not prolog)
    if line and as_json:
        raise SmidError("give --line or --json, not both")
    settings = load_settings(config)
    names = (only or "").replace(",", " ").split()
    if only is not None and not names:
        raise SmidError("--only names no check")
    if source is not None:
        with opened(source) as stream:
            capture = load_capture(stream, spoken(source))
        if settings.expect == Expected():
            settings = replace(settings, expect=capture.expected)
        status = judge_capture(load_catalog(settings, names), capture)
    else:
        status, _ = look_now(settings, names, deadline * DEADLINE / 30)
    if not line:
        return show(status, as_json)
    click.echo(one_line(status))
    return EXIT_CODES[status.verdict]


def one_line(status: Status) -> str:
    """The verdict first. It has no name, address, id, time or count, and a fixed order, so that clush can fold it."""
    names: dict[Verdict, set[str]] = {status.verdict: set()}
    for incident in status.incidents:
        names.setdefault(incident.severity.verdict, set()).update(incident.reasons)
    for each in status.checks:
        if each.status is Verdict.UNKNOWN and not each.advisory:
            names.setdefault(Verdict.UNKNOWN, set()).add(each.name)
    parts = [
        f"{verdict}: {' '.join(sorted(names[verdict]))}".removesuffix(": ")
        for verdict in sorted(names, key=rank, reverse=True)
    ]
    return printable("; ".join([*parts, "in maintenance"] if status.maintenance else parts))


def _for_slurm(config: Path | None, epilog: bool) -> int:
    try:
        incident = against_jobs(load_settings(config), epilog=epilog)
    except Exception as error:  # a typo in the settings of every node must not drain the cluster
        outcome = "leaving the node in service" if epilog else "letting the job start"
        click.echo(f"smid: {outcome}: {printable(str(error))}", err=True)
        return 0
    if incident is None:
        return 0
    click.echo(printable(f"smid: {incident.reason}: {incident.summary}"), err=True)
    return EXIT_CODES[Verdict.FAULTY]


@click.command()
@with_settings
@json_option
@click.argument("file", required=False, type=click.Path(readable=False))
@click.option("-o", "--output", type=click.Path(readable=False), metavar="FILE", help="The same as FILE.")
@click.option("--scrub", "scrubbed", is_flag=True, help="Keep only text that is known to be harmless.")
def snapshot(settings: Settings, as_json: bool, file: str | None, output: str | None, scrubbed: bool) -> None:
    """Save all that the checks read, for `smid check --from`.

    It is JSON, and goes to standard output without a FILE.
    """
    if file and output:
        raise SmidError("name the file once: as FILE or with --output")
    catalog = load_catalog(settings)
    taken = Look(catalog, Records(settings.state_dir).state(), DEADLINE).capture(whole_log=True, alone=False)
    write_file(file or output or "-", dump_capture(scrub(taken, Matcher(catalog.known).judge) if scrubbed else taken))

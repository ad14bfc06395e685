"""The course of a run: find the GPUs, observe them idle, then under load."""

import signal
import sys
import time
from pathlib import Path

import click

from smid import __version__
from smid.model.errors import SmidError
from smid.model.gpu import DriverState, Nvidia
from smid.model.pci import Kind
from smid.model.reading import Unknown, value_or
from smid.model.snapshot import Snapshot
from smid.model.text import counted

from .compare import NOT_COMPARED, compare
from .load import LIMIT, objection, under_load
from .observer import Observer, observing
from .report import DIFFERENCES, Report
from .smi import read_smi

_TRIES = 3  # a value that moves may differ once by chance
_DIFFERED, _INCOMPLETE = 1, 3


@click.command("real-gpu")
@click.option("--out", type=click.Path(path_type=Path), default="build/real-gpu", show_default=True)
@click.option(
    "--warm-up",
    type=click.IntRange(0, LIMIT // 2),
    default=15,
    show_default=True,
    help="Seconds of load before reading.",
)
@click.option("--no-load", is_flag=True, help="Only observe.")
@click.option("--root", type=click.Path(path_type=Path, exists=True), default="/", help="Where the host's files are.")
def main(out: Path, warm_up: int, no_load: bool, root: Path) -> None:
    """Observe this host's GPUs with smid, and compare each reading with nvidia-smi's.

    Exits 0 if they agree, 1 if some differ, 3 if it could not compare.
    """
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the daemon is stopped too
        signal.signal(number, signal.default_int_handler)
    try:
        report = Report(out)
        with observing(root) as observer:
            _find_gpus(observer, report)
            _observe("idle", observer, report)
            complete = no_load or _observe_under_load(observer, report, warm_up)
        report.say(f"Not compared: {', '.join(NOT_COMPARED)}.")
    except (SmidError, OSError) as error:
        click.echo(f"real-gpu: {error}", err=True)
        sys.exit(_INCOMPLETE)
    click.echo(f"{counted(report.differences, 'difference')}: see {out / DIFFERENCES}, and the snapshots beside it.")
    sys.exit(_DIFFERED if report.differences else 0 if complete else _INCOMPLETE)


def _find_gpus(observer: Observer, report: Report) -> None:
    snapshot = observer.fresh_snapshot()
    nvidia = _nvidia(snapshot)
    if not snapshot.gpus:
        cause = nvidia.detail or "NVML lists none that answers"
        if not (nvidia.unread or snapshot.on_bus(Kind.GPU)):
            raise SmidError(f"this host has no NVIDIA GPU, so nothing was compared ({cause})")
        report.snapshot("idle", observer.scrubbed_snapshot())
        raise SmidError(f"smid cannot read this host's GPUs ({cause}); it left a snapshot, and compared nothing")
    models = ", ".join(sorted({gpu.name for gpu in snapshot.gpus}))
    report.say(f"smid {__version__}, driver {nvidia.driver_version}, {counted(len(snapshot.gpus), 'GPU')}: {models}")


def _observe(phase: str, observer: Observer, report: Report) -> None:
    report.snapshot(phase, observer.scrubbed_snapshot())
    report.verdict(f"{phase}: smid check", observer.check())
    report.verdict(f"{phase}: the daemon", observer.status())
    before, lasting = read_smi(), None
    for _ in range(_TRIES):
        ours, after = _nvidia(observer.fresh_snapshot()), read_smi()
        compared, differences = compare(before, ours, after)
        lasting = {key: each for key, each in differences.items() if lasting is None or key in lasting}
        if not lasting:
            break
        before = after
    report.comparison(phase, compared, list((lasting or {}).values()))


def _observe_under_load(observer: Observer, report: Report, warm_up: int) -> bool:
    """False if a load that was due did not run, or did not show."""
    snapshot, status = observer.fresh_snapshot(), observer.status()
    objections = {gpu.pci: objection(gpu, snapshot, status) for gpu in snapshot.gpus}
    for pci, why in objections.items():
        if why:
            report.say(f"load: skipped on {pci}: {why}")
    if not (free := [pci for pci, why in objections.items() if not why]):
        return True
    with under_load(free) as load:
        unseen = []
        if len(load.failures()) < len(free):
            time.sleep(warm_up)
            _observe("load", observer, report)
            unseen = [gpu.pci for gpu in observer.fresh_snapshot().gpus if value_or(gpu.utilization, None) == 0]
        failures = {pci: "smid read no utilization" for pci in unseen if pci in free} | load.failures()
    for pci in free:
        report.say(f"load: failed on {pci}: {failures[pci]}" if pci in failures else f"load: ran on {pci}")
    return not failures


def _nvidia(snapshot: Snapshot) -> Nvidia:
    nvidia = snapshot.nvidia
    cause = nvidia.cause if isinstance(nvidia, Unknown) else "NVML was not read"
    return value_or(nvidia, Nvidia(state=DriverState.FAILED, detail=cause))


if __name__ == "__main__":
    main()

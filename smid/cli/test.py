"""`smid test`."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
from msgspec.structs import replace

from ..diagnostics.levels import BURN_IN_SECONDS
from ..model.control import GetRecording, GetSnapshot, GetTest, GetTestDefaults, RunTest, StopTest, TestDefaults
from ..model.diagnosis import Diagnosis, Level, Occasion, Order, Progress
from ..model.errors import SmidError
from ..model.findings import Severity
from ..model.incident import Sample
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from ..model.text import printable
from ..store.reader import Records
from .client import NoDaemon, NotRunning
from .common import DURATION, console, json_option, print_json, write_file
from .exit_codes import EXIT_CODES
from .nodes import Node, with_node
from .query import select

_COLLECT_EVERY = 60  # seconds; the flight recorder keeps ten minutes

Show = Callable[[Progress], None]


@click.command()
@with_node
@json_option
@click.option("--level", type=click.Choice([level.value for level in Level]), help="[default: that of the settings]")
@click.option("--gpu", "gpus", metavar="ID", multiple=True, help="Only this GPU: by index, UUID, serial or address.")
@click.option("--for", "seconds", type=DURATION, help="The length of a burn-in. [default: 1h]")
@click.option("--site", is_flag=True, help="Run the site's own command, repair.test, instead.")
@click.option("-o", "--output", metavar="FILE", help="Write an HTML acceptance report too.")
def test(
    node: Node,
    as_json: bool,
    level: str | None,
    gpus: tuple[str, ...],
    seconds: float | None,
    site: bool,
    output: str | None,
) -> int:
    """Test the GPUs under load: memory, arithmetic and links.

    It leaves a GPU that has a job alone, and keeps new work off the node meanwhile, unless the mode is observe.

    Exits 0 passed, 1 slow, 2 failed, 3 not tested.
    """
    order = _order(node.ask(GetTestDefaults(), TestDefaults), level, seconds, site, bool(gpus))
    if output == "-" and as_json:
        raise click.UsageError("--json and the report cannot both go to standard output")
    if output:
        _need_writable(output)
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that the test stops and the node is put back
        if signal.getsignal(ending) is not signal.SIG_IGN:  # as it is under nohup
            signal.signal(ending, signal.default_int_handler)
    samples: dict[tuple[float, str], Sample] = {}
    with _bar() as show:
        try:
            snapshot = node.ask(GetSnapshot(), Snapshot)
        except NotRunning:
            snapshot, diagnosis = _alone(node.settings, order, gpus, show, samples)
        else:
            diagnosis = _by_daemon(node, _of_gpus(order, gpus, snapshot), show, samples)
    if as_json:
        print_json(diagnosis)
    elif output != "-":
        from .views.diagnosis import print_diagnosis

        print_diagnosis(console(), diagnosis, snapshot)
    if output:
        from .views.report.acceptance import acceptance_page

        write_file(output, acceptance_page(node.name, diagnosis, snapshot, list(samples.values())).encode())
        if output != "-":
            click.echo(printable(f"Wrote {output}"), err=as_json)
    return EXIT_CODES[diagnosis.verdict]


def _order(defaults: TestDefaults, named: str | None, seconds: float | None, site: bool, some_gpus: bool) -> Order:
    if site and (named or seconds or some_gpus):
        raise click.UsageError("--site takes no --level, --gpu or --for")
    if site and not defaults.has_site_test:
        raise SmidError("repair.test is not set")
    level = Level(named) if named else Level.BURN_IN if seconds else defaults.level
    if seconds and level is not Level.BURN_IN:
        raise click.UsageError(f"--for is the length of a burn-in; {level} has its own")
    seconds = (seconds or BURN_IN_SECONDS) if level is Level.BURN_IN else None
    return Order(occasion=Occasion.BY_HAND, level=level, seconds=seconds, site=site)


def _need_writable(name: str) -> None:
    """Or a burn-in of hours would end in an error."""
    if name != "-":
        try:
            Path(name).open("ab").close()
        except OSError as error:
            raise SmidError(f"cannot write {name}: {error.strerror}") from error


def _of_gpus(order: Order, names: tuple[str, ...], snapshot: Snapshot) -> Order:
    if not names:
        return order
    chosen = select(",".join(names), snapshot, {gpu.id: "" for gpu in snapshot.gpus})
    return replace(order, gpus=tuple(chosen))


@contextmanager
def _bar() -> Iterator[Show]:
    """On standard error, where that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, TaskProgressColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    terminal = Console(stderr=True, markup=False)
    columns = (BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}")
    with Bar(*columns, console=terminal, transient=True, disable=not terminal.is_terminal) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda progress: bar.update(task, completed=progress.share, description=progress.stage)


def _by_daemon(node: Node, order: Order, show: Show, samples: dict[tuple[float, str], Sample]) -> Diagnosis:
    began = collected = time.time()
    node.ask(RunTest(order), str)
    try:
        while True:
            progress = node.ask(GetTest(), Progress)
            if progress.diagnosis or time.time() - collected > _COLLECT_EVERY:
                collected, recording = time.time(), node.ask(GetRecording(), list[Sample])
                samples |= {(sample.time, sample.gpu): sample for sample in recording if sample.time >= began}
            if progress.diagnosis:
                return progress.diagnosis
            if not progress.stage:
                raise SmidError("the daemon restarted, which ended the test")
            show(progress)
            time.sleep(node.poll)
    except NotRunning:
        raise SmidError("the daemon stopped, which ended the test") from None
    except NoDaemon as error:
        raise SmidError(f"{error}; the test may go on, and its events will show how it ended") from None
    except KeyboardInterrupt:
        with suppress(SmidError):
            node.ask(StopTest(), str)
        raise


def _alone(
    settings: Settings, order: Order, gpus: tuple[str, ...], show: Show, samples: dict[tuple[float, str], Sample]
) -> tuple[Snapshot, Diagnosis]:
    from ..daemon.lone_test import LoneTest
    from ..health.gpu_tests import past_of
    from .check import look_now

    before, snapshot = look_now(settings)
    known = {(incident.subject, incident.reason) for incident in before.incidents}

    def new_faults() -> list[tuple[str, str]]:
        found = (incident for incident in look_now(settings)[0].incidents if incident.severity is Severity.FAULTY)
        return [
            (new.subject, f"{new.reason}: {new.summary}") for new in found if (new.subject, new.reason) not in known
        ]

    order = replace(_of_gpus(order, gpus, snapshot), past=past_of(Records(settings.state_dir).state()))
    lone = LoneTest(settings, snapshot, new_faults)
    diagnosis = lone.run(order, show)
    samples |= {(sample.time, sample.gpu): sample for sample in lone.samples}
    return snapshot, diagnosis

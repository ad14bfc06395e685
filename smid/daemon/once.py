"""One look at the host or at a capture, through the daemon's own engine. It changes nothing."""

import time
from collections.abc import Callable
from copy import deepcopy
from functools import partial

from msgspec.structs import replace

from ..extensions.loading import probes_of
from ..extensions.probes import failure
from ..health.baseline import is_cloned
from ..health.catalog import Catalog
from ..health.engine import Health
from ..health.verdicts import status_of
from ..host.kernel_log import KernelLog
from ..host.local import LocalHost
from ..host.machine import read_boot_id
from ..model.capture import Capture
from ..model.clock import Now
from ..model.counters import Counters
from ..model.findings import Judgement
from ..model.log import LogRecord
from ..model.reading import UNSUPPORTED, Reading, Unknown
from ..model.settings import Seconds
from ..model.snapshot import Snapshot
from ..model.state import State, ThisBoot
from ..model.status import Status
from ..support.deadline import Reads
from .timekeeping import Clock
from .wiring import cluster_of

_MOST_RECORDS = 100_000  # far more than the kernel's buffer holds


def _judgement(result: Judgement | Unknown, overdue: bool) -> Judgement:
    """A probe that has not had its whole time may only be slow."""
    if isinstance(result, Unknown):
        return failure(result.cause) if overdue else Judgement(unknown={"": result.cause})
    return result


class Look:
    def __init__(self, catalog: Catalog, state: State, deadline: float) -> None:
        settings = catalog.settings
        self._catalog = catalog
        self._end = time.monotonic() + deadline
        # What is left goes to the log, to plug-ins, and to ending an NVML process that hangs.
        reading = replace(
            settings.host, deadline=Seconds(max(0.05, min(2 * settings.host.deadline, deadline * 0.6 - 1)))
        )
        wants_node = any(check.name == "kubelet" for check in catalog.checks)
        self._host = LocalHost(
            reading, lambda: cluster_of(settings).report() if wants_node else UNSUPPORTED, settings.expect
        )
        self.state = state
        self._now = Clock(state.cursor, read_boot_id(self._host.root)).now()

    @property
    def _left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    @property
    def suspended(self) -> str:
        """The daemon lets go of NVML for maintenance and repairs, and this look must not take it back."""
        maintenance, limit = self.state.maintenance, self._catalog.settings.host.maintenance_limit
        until = maintenance.until if maintenance.why else maintenance.others_since + limit
        return (maintenance.active if self._now.clock < until else "") or self.state.repair.suspends_checks(
            self._now.boot
        )

    def capture(self, *, whole_log: bool, alone: bool) -> Capture:
        """`alone` says that no daemon runs, which could be reading the same pipe."""
        self._host.nvml_allowed = not self.suspended
        snapshot = self._host.snapshot()
        if is_cloned(self.state.baseline, snapshot.machine):
            self.state = State()
        cursor, baseline = self.state.cursor, self.state.baseline
        boot = self.state.this_boot if self.state.this_boot.id == self._now.boot else ThisBoot()
        after = cursor.sequence if cursor.boot == self._now.boot and not whole_log else None
        records: list[LogRecord] = []
        probes = {} if self.suspended else probes_of(self._catalog)
        reads: dict[str, Callable[[], object]] = {
            name: partial(probe.run, snapshot, deepcopy(baseline), boot.plugins.get(name, Counters()), self._now.clock)
            for name, probe in probes.items()
        }
        reads |= {"the kernel log": lambda: self._read_log(after, alone, records), "NVML": self._host.close_nvml}
        results = Reads().run(reads, waited := self._left * 0.8)
        probed = {name: _judgement(results[name], overdue=waited > probe.timeout) for name, probe in probes.items()}
        snapshot = replace(snapshot, kernel_log=results["the kernel log"], probes=probed)
        expected, explained = self._catalog.settings.expect, boot.counters.explained
        return Capture(snapshot=snapshot, baseline=baseline, expected=expected, log=list(records), explained=explained)

    def _read_log(self, after: int | None, alone: bool, records: list[LogRecord]) -> Reading[bool]:
        log = KernelLog(self._host.root, self._catalog.keywords, after)
        try:
            for record in log.read_available(consume_pipe=alone):
                if len(records) == _MOST_RECORDS:
                    return Unknown(f"the kernel log holds more than {_MOST_RECORDS:,} messages to judge")
                records.append(record)
        except FileNotFoundError:
            return UNSUPPORTED
        except OSError as error:
            return Unknown(f"{log.path} cannot be read: {error.strerror or error}")
        return True

    def judge(self, snapshot: Snapshot, log: list[LogRecord], source: str) -> Status:
        return judge(self._catalog, self.state, snapshot, log, self._now, source, self.suspended)


def judge(
    catalog: Catalog, state: State, snapshot: Snapshot, log: list[LogRecord], now: Now, source: str, suspended: str = ""
) -> Status:
    health = Health(catalog, state, wait_out_windows=False)
    health.suspended = suspended
    health.recognise(snapshot, now)  # first, so that a line's address resolves to its device
    health.read(log, now, backlog=True)
    health.observe(snapshot, now)  # last, since a line may explain a count
    return replace(status_of(health, source), maintenance=suspended)


def judge_capture(catalog: Catalog, capture: Capture) -> Status:
    snapshot = capture.snapshot
    now = Now(snapshot.machine.boot_id, 0, snapshot.time)
    state = State(baseline=capture.baseline, this_boot=ThisBoot(now.boot, Counters(explained=capture.explained)))
    status = judge(catalog, state, snapshot, capture.log, now, "file")
    return replace(status, node=snapshot.machine.hostname)

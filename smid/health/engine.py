"""Takes in snapshots and kernel records, keeps the incidents, and returns what has changed. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..model.baseline import Baseline, Part
from ..model.clock import Now
from ..model.event import Event
from ..model.event_types import EventType
from ..model.findings import Clears, Finding, Judgement, Reason, Recovery, Severity
from ..model.incident import Incident, Key, Signal
from ..model.log import LogRecord
from ..model.pci import pci_of
from ..model.snapshot import Snapshot
from ..model.state import State
from . import baseline as remembered
from . import history, own_reasons, resets
from .catalog import Catalog
from .check import Check
from .flight_recorder import FlightRecorder
from .grace import Grace
from .incidents import Changes, Incidents
from .kernel_log import LogJudge
from .readings import Round


@dataclass
class Waiting:
    """A finding that has not lasted long enough to count."""

    finding: Finding
    since: float
    excuse: str = ""  # what is going on that makes it normal: "the host is starting"


class Health:
    """Changes `state` in place."""

    def __init__(self, catalog: Catalog, state: State, *, wait_out_windows: bool = True) -> None:
        self.catalog = catalog
        self.state = state
        self.flight_recorder = FlightRecorder()
        self.incidents = Incidents(state, catalog.settings.node_name, self.flight_recorder)
        self.snapshot = Snapshot()
        self.judgements: dict[str, list[Judgement]] = {}  # of the last snapshot, by check
        self.waiting: dict[Key, Waiting] = {}
        self.suspended = ""  # why the checks that work on the drivers would upset are resting
        self.log = LogJudge(catalog, state, self.incidents, self.flight_recorder.holders)
        self._wait_out_windows = wait_out_windows
        self._noted: set[Key] = set()
        for _, signal in self.incidents.signals():
            signal.good_since = None  # nobody was watching meanwhile

    def take_changes(self) -> Changes:
        changes, self.incidents.changes = self.incidents.changes, Changes()
        return changes

    def rests(self, check: Check) -> bool:
        return bool(self.suspended) and check.suspendable

    def read(self, records: Iterable[LogRecord], now: Now, *, backlog: bool = False) -> bool:
        """Judge records, which are `backlog` if the log held them when smid began. Returns whether to look anew."""
        return self.log.read(records, self.snapshot, now, backlog, bool(self.suspended))

    # Snapshots

    def recognise(self, snapshot: Snapshot, now: Now) -> None:
        """Take in which parts are there, and judge nothing yet."""
        self.snapshot, boot = snapshot, self.state.boot(now.boot)
        self._drop_excluded(now)
        if self.suspended:
            boot.counters.skip()  # work on the drivers drops links and leaves errors behind
            for part in self.state.baseline.parts.values() if self.state.maintenance.active else ():
                part.mig = ()  # whoever works on the host may lay MIG out anew
            return
        for old, new in remembered.recognise(self.state.baseline, snapshot):
            self._retire(old, new, now)
        boot.answered.update(part.uuid for part in remembered.parts_present(snapshot).values() if part.uuid)
        self.incidents.identify(now)
        resets.notice_resets(snapshot, self.incidents, self.state, now)
        remembered.follow_mig(self.state.baseline, snapshot, boot.in_mig_mode)

    def observe(self, snapshot: Snapshot, now: Now, keep_open: str = "") -> None:
        """Judge a snapshot. The incident `keep_open` loses none of its signals, since its repair is not yet tested."""
        self.log.booted_at = None if snapshot.machine.uptime is None else now.clock - snapshot.machine.uptime
        self.flight_recorder.record(snapshot, self.incidents.open, now.clock)
        self.log.holders_read()
        self.incidents.follow_workloads(now)
        self.recognise(snapshot, now)
        boot, baseline = self.state.boot(now.boot), self.state.baseline
        grace = Grace(self.catalog.settings.host.boot_grace, boot.rebuilds, snapshot, baseline, now.clock)
        results = Round(self.catalog, self.state, snapshot, grace.links_train, now.clock)
        awake = [check for check in self.catalog.checks if not self.rests(check)]
        self.judgements = {check.name: [results.judge(check, rule) for rule in check.rules] for check in awake}
        self._weigh(results.found, grace, now)
        counted = [finding for key, finding in results.found.items() if key not in self.waiting]
        history.confirm(boot.history, counted, self.incidents, now)
        self._clear(results.good - results.found.keys(), keep_open, now)
        if not self.suspended:
            suspects = {key[2] for key in self.waiting} | {signal.subject for _, signal in self.incidents.signals()}
            remembered.learn(baseline, snapshot, suspects)

    def _weigh(self, found: dict[Key, Finding], grace: Grace, now: Now) -> None:
        waited, self.waiting = self.waiting, {}
        noted, self._noted = self._noted, set()
        for key, finding in found.items():
            check, reason = key[0], finding.reason
            if finding.severity is Severity.INFO:
                self._noted.add(key)
                if key not in noted:
                    self.incidents.emit(Event.of_finding(check, finding))
                continue
            since = waited[key].since if key in waited else now.clock
            excuse = grace.excuse(reason, since)
            early = self._wait_out_windows and now.clock - since < reason.after
            if excuse or (early and not self.incidents.find(check, finding)):
                self.waiting[key] = Waiting(finding, since, excuse)
            else:
                self.incidents.add(check, finding, now, first_sign=since)

    def _clear(self, good: set[Key], keep_open: str, now: Now) -> None:
        self.incidents.mended = set()
        # Latched signals go first, so that an incident closes on what was read.
        signals = sorted(self.incidents.signals(), key=lambda pair: pair[1].reason.clears is Clears.READING)
        for incident, signal in signals:
            if signal.reason.clears is Clears.READING:
                why = self._reads_good(signal, good, now)
            else:
                why = "" if self.suspended else resets.why_over(signal, self.snapshot, self.state.baseline, now)
            if incident.id == keep_open and (why or signal.reason.name == own_reasons.TEST_FAILED.name):
                self.incidents.mended.add(signal.key)
            elif why:
                self.incidents.remove(incident, signal, why, now)

    def _reads_good(self, signal: Signal, good: set[Key], now: Now) -> str:
        if signal.key not in good:
            signal.good_since = None
            return ""
        signal.good_since = now.clock if signal.good_since is None else signal.good_since
        steady = not self._wait_out_windows or now.clock - signal.good_since >= signal.reason.steady
        return "it reads good again" if steady else ""

    def _retire(self, old: Part, new: Part | None, now: Now) -> None:
        if new is None:
            self._forget(old.id, "the part has moved to another address", now)
            return
        message = f"{old.id}: {old.serial or old.uuid} was replaced by {new.serial or new.uuid}"
        fields = {"subject": old.id, "pci": pci_of(old.id), "uuid": new.uuid, "serial": new.serial}
        # The log is read before NVML answers, so what it has said since a boot may be of the new part.
        logged = []
        for incident, signal in self.incidents.signals() if old.uuid not in self.state.boot(now.boot).answered else ():
            if signal.subject == old.id and signal.boot == now.boot and signal.lines:
                logged.append(signal)
                if len(incident.signals) > 1:
                    incident.signals.remove(signal)  # it has no place on the old part's ticket
        self._forget(old.id, "the part was replaced", now)
        self.incidents.changes.replaced.append(old.id)
        self.incidents.emit(
            Event(EventType.PART_REPLACED, message, fields | {"old_uuid": old.uuid, "old_serial": old.serial})
        )
        for signal in logged:
            self.incidents.add(signal.check, signal.finding, now, line=signal.lines[-1])

    def _drop_excluded(self, now: Now) -> None:
        for subject in self.snapshot.excluded:
            self.state.baseline.parts.pop(subject, None)
            self._forget(subject, "the settings exclude the device", now)
        self.incidents.remove_all(lambda signal: not self.catalog.counts(signal), "the settings turn it off", now)

    def _forget(self, subject: str, why: str, now: Now) -> None:
        self.state.boot(now.boot).forget(subject)
        self.incidents.remove_all(lambda signal: signal.subject == subject, why, now)

    # Repairs and people

    def recover(self, recovery: Recovery, now: Now) -> None:
        resets.recover(recovery, self.incidents, self.state, now)

    def clear(self, incident: Incident, why: str, now: Now) -> None:
        for signal in incident.signals:
            self.state.boot(now.boot).counters.clear(signal.subject, now.clock)
            self.state.boot(now.boot).repeats.pop(signal.subject, None)
        self.incidents.close(incident, why, now)

    def tested(self, incident: str, failure: Finding | None, now: Now) -> None:
        """Record how the site's test ended, after the repair of that incident."""
        if failure:
            self.incidents.add(own_reasons.CHECK, failure, now, to=incident)
        else:
            self.withdraw((own_reasons.TEST_FAILED,), "the site's test has passed", now)

    def withdraw(self, reasons: tuple[Reason, ...], why: str, now: Now) -> None:
        names = {reason.name for reason in reasons}
        self.incidents.remove_all(lambda signal: signal.reason.name in names, why, now)

    def accept(self, now: Now) -> Baseline:
        """Take the host as it is now for normal. What is still wrong by that measure is found again."""
        old = self.state.baseline
        self.state.baseline = remembered.accept(self.snapshot, old.since)
        for subject in old.parts.keys() - self.state.baseline.parts.keys():
            self._forget(subject, "a person accepted that the part is gone", now)
        for incident, signal in self.incidents.signals():
            again = Round(self.catalog, self.state, self.snapshot, False, now.clock)
            if signal.reason.clears is Clears.READING and not again.may_find(signal):
                self.incidents.remove(incident, signal, "a person accepted the hardware as it is", now)
        return self.state.baseline

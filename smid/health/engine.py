"""Runs the checks over what was read, and decides when a finding counts and when it is over."""

from dataclasses import dataclass

from msgspec.structs import replace

from ..model.baseline import Baseline, Part
from ..model.clock import Now
from ..model.counters import Note
from ..model.event import Event
from ..model.event_types import EventType
from ..model.findings import Clears, Finding, Judgement, Reason, Recovery, Severity
from ..model.gpu import DRIVER, Nvidia
from ..model.incident import Incident, Key, Signal
from ..model.log import LogRecord
from ..model.pci import Kind, pci_of
from ..model.reading import Unknown
from ..model.snapshot import Snapshot
from ..model.state import OldFault, State, ThisBoot
from ..model.text import span
from . import baseline as remembered
from . import history, own_reasons, resets
from .catalog import Catalog
from .check import Check
from .flight_recorder import FlightRecorder
from .grace import Grace
from .incidents import Changes, Incidents
from .kernel_log import LogFindings, capped_severity, device_meant
from .matcher import Matcher
from .readings import Round


@dataclass
class Waiting:
    """A finding that has not lasted long enough to count."""

    finding: Finding
    since: float
    excuse: str = ""  # what is going on that makes it normal: "the host is starting"


class Health:
    """Changes `state` in place and does no I/O. Without `wait_out_windows`, no window is waited out."""

    def __init__(self, catalog: Catalog, state: State, *, wait_out_windows: bool = True) -> None:
        self.catalog = catalog
        self.state = state
        self.flight_recorder = FlightRecorder()
        self.incidents = Incidents(state, catalog.settings.node_name, self.flight_recorder)
        self.snapshot = Snapshot()
        self.judgements: dict[str, list[Judgement]] = {}  # of the last snapshot, by check
        self.waiting: dict[Key, Waiting] = {}
        self.mended: set[Key] = set()  # signals that are over, and stay only since their incident is kept open
        self.suspended = ""  # why the checks that work on the drivers would upset are resting
        self._booted_at: float | None = None  # the clock
        self._wait_out_windows = wait_out_windows
        self._matcher = Matcher(catalog.checks)
        self._log = LogFindings(catalog, self._matcher, self.incidents)
        self._noted: set[Key] = set()
        for _, signal in self.incidents.signals():
            signal.good_since = None  # nobody was watching meanwhile

    def take_changes(self) -> Changes:
        changes, self.incidents.changes = self.incidents.changes, Changes()
        return changes

    def rests(self, check: Check) -> bool:
        return bool(self.suspended) and check.suspendable

    def _boot(self, now: Now) -> ThisBoot:
        if self.state.this_boot.id != now.boot:
            self.state.this_boot = ThisBoot(now.boot)
        return self.state.this_boot

    # Readings

    def recognise(self, snapshot: Snapshot, now: Now) -> None:
        """Take in which parts are there, and judge nothing yet."""
        self.snapshot, boot = snapshot, self._boot(now)
        self._drop_excluded(now)
        if self.suspended:
            boot.counters.skip()  # work on the drivers drops links and leaves errors behind
            for part in self.state.baseline.parts.values() if self.state.maintenance.active else ():
                part.mig = ()  # whoever works on the host may lay MIG out anew
            return
        for old, new in remembered.recognise(self.state.baseline, snapshot):
            self._retire(old, new, now)
        boot.answered.update(part.uuid for part in remembered.parts_present(snapshot).values() if part.uuid)
        self._notice_resets(now)
        remembered.follow_mig(self.state.baseline, snapshot, boot.in_mig_mode)

    def observe(self, snapshot: Snapshot, now: Now, keep_open: str = "") -> None:
        """Judge a snapshot. The incident `keep_open` loses none of its signals, since its repair is not yet tested."""
        self._booted_at = None if snapshot.machine.uptime is None else now.clock - snapshot.machine.uptime
        self.flight_recorder.record(snapshot, self.incidents.open, now.clock)
        self.recognise(snapshot, now)
        boot, baseline = self._boot(now), self.state.baseline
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
        self.mended = set()
        # Latched signals go first, so that an incident closes on what was read.
        for incident, signal in sorted(
            self.incidents.signals(), key=lambda pair: pair[1].reason.clears is Clears.READING
        ):
            read = signal.reason.clears is Clears.READING
            why = self._reads_good(signal, good, now) if read else self._unlatched(signal, now)
            if incident.id == keep_open and (why or signal.reason.name == own_reasons.TEST_FAILED.name):
                self.mended.add(signal.key)
            elif why:
                self.incidents.remove(incident, signal, why, now)

    def _reads_good(self, signal: Signal, good: set[Key], now: Now) -> str:
        if signal.key not in good:
            signal.good_since = None
            return ""
        signal.good_since = now.clock if signal.good_since is None else signal.good_since
        steady = not self._wait_out_windows or now.clock - signal.good_since >= signal.reason.steady
        return "it reads good again" if steady else ""

    def _unlatched(self, signal: Signal, now: Now) -> str:
        """Why a latched signal is over, if it is."""
        clears = signal.reason.clears
        if clears is Clears.PERSON or self.suspended or isinstance(self.snapshot.kernel_log, Unknown):
            return ""
        why = "the host has rebooted" if signal.boot != now.boot else signal.recovered
        if not why and clears is Clears.QUIET and now.clock - signal.last >= signal.reason.steady:
            why = f"it has not come again for {span(signal.reason.steady)}"
        return why if why and resets.answers(signal.subject, self.snapshot, self.state.baseline) else ""

    def _notice_resets(self, now: Now) -> None:
        gpus = {gpu.id: gpu for gpu in self.snapshot.gpus}
        for incident in list(self.incidents.open):
            self.incidents.identify(incident, now)
            if gpu := gpus.get(incident.lead.subject):
                # A boot lowers them too, and a fault may have come again since.
                marks = {f"{now.boot} {gpu.id} {name}": value for name, value in resets.reset_counters(gpu).items()}
                if any(value < incident.reset_counters.get(name, 0) for name, value in marks.items()):
                    self.recover(Recovery(gpu.id, reset=True), now)
                incident.reset_counters = {
                    key: count for key, count in incident.reset_counters.items() if key.startswith(now.boot)
                } | marks

    def _retire(self, old: Part, new: Part | None, now: Now) -> None:
        if new is None:
            self._forget(old.id, "the part has moved to another address", now)
            return
        message = f"{old.id}: {old.serial or old.uuid} was replaced by {new.serial or new.uuid}"
        fields = {"subject": old.id, "pci": pci_of(old.id), "uuid": new.uuid, "serial": new.serial}
        # The log is read before NVML answers, so what it has said since a boot may be of the new part.
        logged = []
        for incident, signal in self.incidents.signals() if old.uuid not in self._boot(now).answered else ():
            if signal.subject == old.id and signal.boot == now.boot and signal.lines:
                logged.append(signal)
                if len(incident.signals) > 1:
                    incident.signals.remove(signal)  # it has no place on the old part's ticket
        self._forget(old.id, "the part was replaced", now)
        self.incidents.emit(
            Event(EventType.PART_REPLACED, message, fields | {"old_uuid": old.uuid, "old_serial": old.serial})
        )
        for signal in logged:
            finding = Finding(signal.reason, signal.subject, signal.detail, signal.severity, signal.action, signal.code)
            self.incidents.add(signal.check, finding, now, line=signal.lines[-1])

    def _drop_excluded(self, now: Now) -> None:
        for subject in self.snapshot.excluded:
            self.state.baseline.parts.pop(subject, None)
            self._forget(subject, "the settings exclude the device", now)
        for incident, signal in self.incidents.signals():
            if not self.catalog.counts(signal):
                self.incidents.remove(incident, signal, "the settings turn it off", now)

    def _forget(self, subject: str, why: str, now: Now) -> None:
        self._start_afresh(subject, now)
        for incident, signal in self.incidents.signals():
            if signal.subject == subject:
                self.incidents.remove(incident, signal, why, now)

    def _start_afresh(self, subject: str, now: Now) -> None:
        boot = self._boot(now)
        boot.counters.forget(subject)
        boot.in_mig_mode.discard(subject)
        boot.history = [fault for fault in boot.history if fault.finding.subject != subject]

    # The kernel log

    def read(self, record: LogRecord, now: Now, *, backlog: bool = False) -> bool:
        """Judge one record from this host. Returns whether it is worth a fresh look at the hardware.

        `backlog` says that the log held it when smid began to read.
        """
        age = history.age_of(record, self.state.baseline, self.snapshot.machine.boot_id) if backlog else None
        if not backlog and self._log.count_repeat(record, now):
            return False
        nvidia = self.snapshot.nvidia
        driver = nvidia.driver_version if isinstance(nvidia, Nvidia) else None
        before = [len(incident.signals) for incident in self.incidents.open]
        recovered = False
        for check, rule, result in self._matcher.match(record, driver):
            subject = device_meant(result.subject, self.snapshot, self.state.baseline)
            if isinstance(result, Recovery):
                self.recover(replace(result, subject=subject), now)
                recovered = True
            elif subject not in self.snapshot.excluded:
                finding = replace(result, subject=subject)
                if rule.weigh and not self.catalog.has_site_severity(finding.reason):
                    finding = rule.weigh(finding, self.snapshot)
                self.count(check, finding, record, now, age)
        return recovered or before != [len(incident.signals) for incident in self.incidents.open]

    def count(self, check: Check, finding: Finding, record: LogRecord, now: Now, age: float | None = None) -> Finding:
        """Count one occurrence, which is history if it has an `age`. Returns the finding as it was weighed."""
        boot = self._boot(now)
        boot.counters.note(finding.subject, finding.reason.name, Note(now.clock, history=age is not None))
        self.mended.discard((check.name, finding.reason.name, finding.subject))
        finding, new = self._log.weigh(finding, record, boot, now)
        finding = capped_severity(finding, self.snapshot, self.state.baseline)
        if age is not None and finding.severity is not Severity.INFO:
            history.keep(
                boot.history, OldFault(check.name, finding, record.message, age, now.clock), self.incidents.emit
            )
        else:
            at = None if self._booted_at is None or record.seconds is None else self._booted_at + record.seconds
            self._log.keep(check.name, finding, record, now, new=new, resting=self.rests(check), logged_at=at)
        return finding

    def recover(self, recovery: Recovery, now: Now) -> None:
        baseline = self.state.baseline
        gpus = {part.id for part in baseline.of_kind(Kind.GPU)}
        behind_the_driver = {DRIVER, *gpus, *(part.id for part in baseline.of_kind(Kind.NVSWITCH))}
        subjects = {recovery.subject} if recovery.subject else behind_the_driver
        for incident, signal in self.incidents.signals():
            if signal.subject in subjects and signal.reason.name in recovery.withdraws:
                self.incidents.remove(incident, signal, "the driver took it back", now)
            elif signal.subject in subjects and recovery.reset:
                incident.reset_counters = {}  # or the next snapshot would show this reset again, and excuse a relapse
                # What the driver or a switch said of this GPU's failure goes with it. Another GPU needs its own reset.
                symptoms = [
                    signal for signal in incident.signals if signal.subject not in gpus and incident.explains(signal)
                ]
                for mended in (signal, *symptoms):
                    if mended.reason.clears in (Clears.RESET, Clears.QUIET):
                        mended.recovered = "the device was reset"
        for subject in subjects if recovery.reset else ():
            self._start_afresh(subject, now)

    def flush(self, now: Now, everything: bool = False) -> None:
        self._log.flush(now, everything)

    # People and reboots

    def clear(self, incident: Incident, why: str, now: Now) -> None:
        for signal in incident.signals:
            self._boot(now).counters.clear(signal.subject, now.clock)
            self._boot(now).repeats.pop(signal.subject, None)
        self.incidents.close(incident, why, now)

    def tested(self, incident: str, failure: Finding | None, now: Now) -> None:
        """Record how the site's test ended, after the repair of that incident."""
        if failure:
            self.mended = set()
            self.incidents.add(own_reasons.CHECK, failure, now, to=incident)
        else:
            self.withdraw((own_reasons.TEST_FAILED,), "the site's test has passed", now)

    def withdraw(self, reasons: tuple[Reason, ...], why: str, now: Now) -> None:
        for incident, signal in self.incidents.signals():
            if any(signal.reason.name == reason.name for reason in reasons):
                self.incidents.remove(incident, signal, why, now)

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

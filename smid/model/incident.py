"""An incident: the signals that have one cause."""

import msgspec

from .clock import Now
from .findings import Action, Finding, Reason, Severity, rank
from .pci import pci_of
from .text import headline

Key = tuple[str, str, str]  # check, reason, subject


class Signal(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A finding that counts, for as long as its cause is not shown to be gone."""

    check: str
    reason: Reason
    subject: str
    detail: str
    severity: Severity
    action: Action
    boot: str  # in which it was last found
    first: float  # clock
    last: float
    code: int | None = None
    count: int = 1
    lines: list[str] = []  # the first few kernel messages
    recovered: str = ""  # what has happened since that should have cured it: a reset, a new boot
    good_since: float | None = None
    uuid: str | None = None  # of the part that had it, whatever the slot holds now
    serial: str | None = None
    model: str = ""

    @property
    def key(self) -> "Key":
        return self.check, self.reason.name, self.subject

    @property
    def finding(self) -> Finding:
        return Finding(self.reason, self.subject, self.detail, self.severity, self.action, self.code)

    @property
    def summary(self) -> str:
        return headline("", self.reason.summary, self.detail)


class Sample(msgspec.Struct, frozen=True, array_like=True):
    """One GPU at one reading, for the flight recorder."""

    time: float  # wall
    gpu: str
    temperature: int | None
    power: int | None  # watts
    utilization: int | None
    memory_mib: int | None
    sm_clock: int | None


class Incident(msgspec.Struct, kw_only=True, omit_defaults=True):
    id: str
    opened: float  # wall
    signals: list[Signal]
    past: list[Signal] = []  # those that are over, kept for the story
    uuid: str | None = None  # its lead's
    serial: str | None = None
    driver: str | None = None
    firmware: str | None = None  # a GPU's VBIOS, or a NIC's firmware
    kernel: str | None = None
    chassis: str | None = None  # its serial
    workloads: list[str] = []  # that it hit
    recording: list[Sample] = []  # the minutes before it opened
    clock: float = 0  # when it opened
    detected_in: float | None = None  # seconds since its first sign
    isolated_in: float | None = None  # seconds from its opening to the cordon
    reset_counters: dict[str, int] = msgspec.field(default_factory=dict, name="wear")  # its GPU's; a reset lowers them
    closed: float | None = None
    resolution: str = ""
    merged_into: str | None = None  # the incident that it turned out to be a symptom of

    @property
    def lead(self) -> Signal:
        """The signal that names the incident."""
        return self.gravest(self.signals)

    def gravest(self, signals: list[Signal]) -> Signal:
        """A cause comes before its symptoms, and the earliest before its equals."""
        return max(signals, key=lambda signal: (rank(signal.severity), not self.explains(signal), rank(signal.action)))

    def explains(self, signal: Signal) -> bool:
        """Whether `signal` may be a mere symptom of what this incident holds against another device."""
        causes = signal.reason.symptom_of
        return any(
            other.reason.effect in causes and other.subject != signal.subject and other.severity is Severity.FAULTY
            for other in self.signals
        )

    def age(self, now: Now) -> float:
        """By the wall clock, since smid's own stands still while the node is off; but never less than by that."""
        return max(now.clock - self.clock, now.wall - self.opened)

    @property
    def faulty(self) -> bool:
        return any(signal.severity is Severity.FAULTY for signal in self.signals)

    @property
    def faults(self) -> list[Signal]:
        return [signal for signal in self.signals if signal.severity is Severity.FAULTY]

    def report(self) -> "IncidentReport":
        lead = self.lead
        return IncidentReport(
            id=self.id,
            check=lead.check,
            reason=lead.reason.name,
            subject=lead.subject,
            pci=pci_of(lead.subject),
            uuid=self.uuid,
            serial=self.serial,
            severity=lead.severity,
            action=lead.action,
            summary=lead.summary,
            advice=lead.reason.advice,
            opened=self.opened,
            workloads=self.workloads,
            reasons=list(dict.fromkeys(signal.reason.name for signal in self.signals)),
        )


class IncidentReport(msgspec.Struct, frozen=True, kw_only=True):
    """An incident as scripts and outputs see it."""

    id: str
    check: str
    reason: str
    subject: str
    pci: str | None
    uuid: str | None
    serial: str | None
    severity: Severity
    action: Action
    summary: str
    advice: str
    opened: float
    reasons: list[str]
    workloads: list[str] = []


class PastFault(msgspec.Struct, frozen=True):
    """A closed, faulty incident of a part."""

    uuid: str
    incident: str
    reason: str
    opened: float  # wall

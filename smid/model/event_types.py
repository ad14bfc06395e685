"""Every event that smid records: its name, its urgency and the fields that it adds. docs/events.md is made from it."""

from enum import Enum, StrEnum, auto
from typing import Self


class Urgency(Enum):
    """All but `RECORD` have `alert` as their `event.kind`."""

    RECORD = auto()
    ROUTINE = auto()  # smid is dealing with it, so nobody is called
    LASTING = auto()  # a person is told, by an alert that lasts as long as the status shows it
    NOTICE = auto()  # a person is told once


RECORD, ROUTINE, LASTING, NOTICE = Urgency


class EventType(StrEnum):
    urgency: Urgency
    when: str
    fields: tuple[str, ...]
    unless: str  # the case in which it is a mere record after all

    def __new__(cls, name: str, urgency: Urgency = RECORD, when: str = "", fields: str = "", unless: str = "") -> Self:
        member = str.__new__(cls, name)
        member._value_ = name
        member.urgency, member.when, member.fields, member.unless = urgency, when, tuple(fields.split()), unless
        return member

    INCIDENT_OPENED = "incident-opened", LASTING, "a fault begins", "lines detect_seconds"
    INCIDENT_ESCALATED = "incident-escalated", LASTING, "its severity or its action gets worse", "signal lines"
    INCIDENT_UPDATED = (
        "incident-updated",
        RECORD,
        "another signal joins it, eases or ends, or it hits another job",
        "signal lines",
    )
    INCIDENT_CLOSED = "incident-closed", RECORD, "it is over, was cleared, or was another's symptom", "recover_seconds"
    FINDING = "finding", RECORD, "something is worth knowing and opens no incident; repeats are folded", "count lines"
    VERDICT = "verdict", RECORD, "the node's verdict changes, or is first known", "verdict"
    PART_REPLACED = "part-replaced", RECORD, "a known slot holds another device", "old_uuid old_serial"
    GPU_IDLE = "gpu-idle", RECORD, "a GPU has been held and unused for `host.idle_after`", "workloads"
    GPU_USE = (
        "gpu-use",
        RECORD,
        "a workload lets go of its GPUs, or has held them for six more hours",
        "gpus gpu_seconds idle_gpu_seconds peak_memory_mib peak_busy gpu_memory_mib sharing",
    )
    INVENTORY = (
        "inventory",
        RECORD,
        "daily, and when the node's hardware, firmware or setup changes",
        "occasion gpus parts kernel chassis vbios nic_firmware ecc power_limit port_rate memory_gib gpu_memory_mib "
        "measured",
    )
    GPU_TESTED = "gpu-tested", RECORD, "a GPU has been [tested](gpu-tests.md)", "verdict level occasion measured"
    TEST_ENDED = "test-ended", RECORD, "a test by hand, of a new node or by the schedule ends", "verdict level occasion"

    NODE_CORDONED = (
        "node-cordoned",
        ROUTINE,
        "smid took the node, or more of its GPUs, out of service",
        "isolate_seconds gpus",
        "it is not faulty",
    )
    NODE_RELEASED = "node-released", RECORD, "it is back in service", "recover_seconds"
    NODE_READY = "node-ready", LASTING, "it is good again, and still cordoned", "", "the cordon is someone else's"
    NODE_UNCORDONED = "node-uncordoned", NOTICE, "someone lifted the cordon, and smid's taint stays"
    NODE_HELD = "node-held", LASTING, "the node is held for a person", "user", "it is by hand"
    NODE_OVERRULED = "node-overruled", NOTICE, "someone else put the node back", "", "it is not faulty"

    REPAIR_WITHHELD = "repair-withheld", RECORD, "the mode or a guard keeps smid from acting", "steps mode"
    REPAIR_STARTED = "repair-started", RECORD, "a repair begins", "steps"
    REPAIR_STEP = "repair-step", ROUTINE, "a step starts or ends", "step outcome", "it did not fail"
    REPAIR_QUEUED = "repair-queued", LASTING, "a step waits for the cluster's budget", "step", "the repair can wait"
    REPAIR_WAITING = "repair-waiting", NOTICE, "a step cannot be done yet", "step", "the repair can wait"
    REPAIR_VERIFIED = "repair-verified", ROUTINE, "it is known whether the repair worked", "step outcome", "it worked"
    REPAIR_RELAPSED = (
        "repair-relapsed",
        RECORD,
        "a repaired part is faulty again",
        "repaired step relapses lasted_seconds",
    )
    REPAIR_EVICTED = "repair-evicted", RECORD, "a drain evicted pods", "evicted"
    REPAIR_CANCELLED = "repair-cancelled", RECORD, "a repair lost its reason before it acted"
    REPAIR_STOPPED = "repair-stopped", LASTING, "smid has nothing left to try", "tried"
    RESTORE_FAILED = "restore-failed", NOTICE, "something that a repair stopped could not be started again"

    REMOTE_COMMAND = "remote-command", RECORD, "a person gave a command with `--node`", "user command outcome"
    PAUSED = "paused", RECORD, "a person ran `smid pause`", "user"
    RESUMED = "resumed", RECORD, "a person ran `smid resume`", "user"
    BASELINE_ACCEPTED = "baseline-accepted", RECORD, "a person ran `smid baseline accept`", "user"
    PAUSE_EXPIRED = "pause-expired", RECORD, "a pause ran out"
    MAINTENANCE_STARTED = "maintenance-started", RECORD, "checks and repairs rest"
    MAINTENANCE_ENDED = "maintenance-ended", RECORD, "they go on"
    MAINTENANCE_EXPIRED = "maintenance-expired", NOTICE, "maintenance ran out before anyone ended it"

    DAEMON_STARTED = "daemon-started", RECORD, "smid starts", "mode"
    DAEMON_STOPPED = "daemon-stopped", RECORD, "smid stops in good order"
    SETTINGS_RELOADED = "settings-reloaded", RECORD, "smid takes new settings", "mode"
    SETTINGS_REJECTED = "settings-rejected", NOTICE, "new settings were bad, and the old ones stay"
    HOST_BOOTED = "host-booted", RECORD, "smid finds itself in a new boot", "boot"
    LOG_GAP = "log-gap", RECORD, "kernel log records were overwritten unread", "count"

    STATE_DISCARDED = "state-discarded", RECORD, "the state was another machine's, as on a cloned disk"
    STORE_CORRUPT = "store-corrupt", NOTICE, "the store was set aside, and a new one begun"
    STORE_LOST = "store-lost", NOTICE, "the store was deleted or emptied, and a new one begun"
    STORE_LOCKED = "store-locked", NOTICE, "someone kept the store locked, so smid [made it private](security.md)"
    STORE_RECOVERED = "store-recovered", RECORD, "the store can be written again"
    EVENT_DAMAGED = "event-damaged", RECORD, "a stored event cannot be read, and this stands in for it"
    EVENTS_DROPPED = "events-dropped", NOTICE, "the store's bounds removed events that an output had not sent", "count"


BOOKKEEPING = (EventType.GPU_USE, EventType.INVENTORY)  # for counting; they would bury a node's story


def urgency_of(action: str, kind: str) -> Urgency:
    """How urgent a stored event is. An alert that another release wrote, under a name unknown here, is a notice."""
    if kind != "alert":
        return RECORD
    return next((known.urgency for known in EventType if known == action), NOTICE)

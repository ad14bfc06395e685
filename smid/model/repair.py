"""What smid is doing about the node. All of it is stored before it takes effect."""

from enum import StrEnum

import msgspec

from .diagnosis import Order

# The steps around a repair. All but the last are remediations like any other.
CORDON, UNCORDON, RELEASE = "cordon", "uncordon", "release"
TAKE_SLOT, GIVE_SLOT, DRAIN, IDLE = "take-slot", "give-slot", "drain", "idle"
GPU_TEST, SITE_TEST = "gpu-test", "site-test"
RESTORE = "restore"  # replay what a repair left to undo


class Phase(StrEnum):
    """Where the node is in its life cycle."""

    IN_SERVICE = "in-service"
    CORDONING = "cordoning"
    CORDONED = "cordoned"
    PREPARING = "preparing"  # can the remedy run here, and for a mild fault, is the node idle?
    AWAITING_SLOT = "awaiting-slot"
    DRAINING = "draining"
    REPAIRING = "repairing"
    VERIFYING = "verifying"
    TESTING = "testing"
    SETTLING = "settling"
    RELEASING = "releasing"
    HELD = "held"
    READY = "ready"  # good again, under a cordon of smid's that only a person may have lifted


class Outcome(StrEnum):
    DONE = "done"
    WAIT = "wait"  # not now: the node is busy, or the scheduler is out of reach
    QUEUED = "queued"  # over budget
    SKIPPED = "skipped"  # not possible on this host; the ladder goes on
    FAILED = "failed"  # tried in vain; the ladder goes on
    REFUSED = "refused"  # something is in the way that a person must move
    CANCELLED = "cancelled"


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str = "host"  # gpu, nic, nvswitch, npu, service, module or host
    subject: str = ""  # a device's id, or a service's or a module's name
    uuid: str | None = None
    reason: str = ""
    incident: str = ""
    summary: str = ""


class Reach(StrEnum):
    """Whose work a repair needs gone."""

    PARTS = "parts"  # those that hold the broken parts
    GPUS = "gpus"  # all that use a GPU
    NODE = "node"


class Isolation(msgspec.Struct, frozen=True, omit_defaults=True):
    """How work is to be kept off."""

    gpus: tuple[str, ...] = ()  # UUIDs: it is enough to withdraw these, where the scheduler can
    suspected: bool = False  # it may be a switch's fault, or is a test, so certain faults come first
    for_person: bool = False  # set Kubernetes' cordon flag too
    held: bool = False  # a person vouches for it, so it takes no slot
    amends: bool = False  # smid's mark is in force. If a person has just removed it, do nothing.


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str  # of a remediation
    target: Target = Target()
    preflight: bool = False  # only ask whether it could run
    isolation: Isolation = Isolation()  # of a cordon
    reach: Reach = Reach.NODE  # of a drain, as are the next two
    parts: tuple[str, ...] = ()
    past_stuck: bool = False  # evicted pods that are stuck on a dead GPU do not block it
    test: Order | None = None  # that it runs, or takes a slot for


class Undo(msgspec.Struct, frozen=True, omit_defaults=True):
    """How to put back one thing that a repair stopped. Doing it twice is harmless."""

    what: str  # "start nvidia-persistenced"
    command: tuple[str, ...] = ()  # a host command
    labels: dict[str, str] = {}  # node labels to set


class Attempt(msgspec.Struct, kw_only=True, omit_defaults=True):
    remedy: str
    target: Target
    disruptive: bool
    clock: float
    outcome: Outcome | None = None  # None until it is verified


class Cure(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A repair of a part that seemed to work. Unlike an attempt, it outlives `smid resume`."""

    remedy: str
    target: Target
    clock: float
    wall: float
    lasted: float | None = None  # seconds until the part was faulty again


class Plan(msgspec.Struct, kw_only=True, omit_defaults=True):
    remedy: str
    target: Target
    steps: list[Step]  # those still to do; with none left, the repair is being verified
    by_hand: bool = False
    reboots: bool = False
    boot: str = ""  # in which the remedy ran
    acted: float | None = None  # the clock when it ended, or else its test did
    good_since: float | None = None  # the clock when its fault was first seen gone


class RepairState(msgspec.Struct, kw_only=True, omit_defaults=True):
    running: Step | None = None
    cordoning: Step | None = None  # runs beside any other step, so that it waits for none
    cordon_put_off: str = ""  # why the node could not be taken out at the last try
    plan: Plan | None = None
    undo: list[Undo] = []
    attempts: list[Attempt] = []
    cures: list[Cure] = []
    beyond_repair: dict[str, str] = {}  # by incident: why no remedy is worth another try, so that smid only evacuates
    skipped: list[tuple[str, str]] = []  # (incident, remedy) that this host cannot do
    stuck: dict[str, str] = {}  # why smid has given up, by incident
    announced: list[tuple[str, str]] = []  # (incident, action of the event) that must not be said twice
    out_as: str | None = None  # the node's uid while smid counts on its being out of service
    out_for: Target | None = None  # what smid cordoned it for
    flagged_as: str | None = None  # its uid, once smid has set the cordon flag for a person; it does so once
    flag_seen: bool = False  # anyone's cordon flag stood beside smid's taint at the last look
    lift_asked: float | None = None  # the clock when a person allowed smid to lift its flag
    claimed: bool = False  # smid may have a cordon or a slot to give back
    disrupted: bool = False  # smid has run a disruptive remedy, and has not released the node since
    owed: set[str] = set()  # the tests that must pass before its release
    proof: str = ""  # how the last test of its GPUs ended, for that release to say
    tested_as: str = ""  # the uid under which it was tested as a new node
    repair_slot: bool = False
    overruled: list[str] = []  # incidents despite which a person put the node back
    held: str = ""  # why the node is held for a person
    held_for: str = ""  # the part whose swap ends that hold; any, if empty
    held_by_hand: bool = False
    history_lost_until: float | None = msgspec.field(default=None, name="forgetful_until")  # no attempt until then
    paused_until: float | None = None
    releases: list[float] = []  # the clock at each recent release

    @property
    def testing(self) -> bool:
        return self.running is not None and self.running.name in (GPU_TEST, SITE_TEST)

    def suspends_checks(self, boot: str) -> str:
        """Why the checks would only see smid's own work: it has the driver in pieces, or the host going down."""
        plan = self.plan
        if plan is None or plan.boot != boot or not self.attempts or plan.remedy == DRAIN:
            return ""
        acting = self.running == Step(plan.remedy, plan.target) and self.attempts[-1].disruptive
        return f"smid is running {plan.remedy}" if acting or (plan.reboots and plan.acted is not None) else ""

"""The words of a verdict, the reasons that a check can give, and its findings."""

from enum import StrEnum
from typing import Protocol

import msgspec

from .text import headline, printable


class Verdict(StrEnum):
    """In order of gravity. `unsupported` is a status of a check or a GPU, never a node's verdict."""

    UNSUPPORTED = "unsupported"
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    UNKNOWN = "unknown"
    FAULTY = "faulty"


class Severity(StrEnum):
    INFO = "info"  # an event, and no incident
    DEGRADED = "degraded"
    FAULTY = "faulty"

    @property
    def verdict(self) -> Verdict:
        return Verdict.HEALTHY if self is Severity.INFO else Verdict(self.value)


class Action(StrEnum):
    """From the mildest up."""

    NONE = "none"
    RESTART_APP = "restart-app"
    RESTART_SERVICE = "restart-service"
    RESET_GPU = "reset-gpu"
    RELOAD_MODULE = "reload-module"
    REBOOT = "reboot"
    INSPECT = "inspect"


_RANKS = {(kind, word): place for kind in (Verdict, Severity, Action) for place, word in enumerate(kind)}


def rank(word: Verdict | Severity | Action) -> int:
    """A key that orders words by gravity, as in `max(verdicts, key=rank)`."""
    return _RANKS[type(word), word]


class Clears(StrEnum):
    """What shows that a cause is gone. `smid clear` and a replaced part always do."""

    READING = "reading"  # the check reads the subject, and finds it good
    QUIET = "quiet"  # it has not come again for `Reason.steady`; or a reset, or a new boot
    RESET = "reset"  # a reset, a driver reload or a new boot, after which the device answers
    BOOT = "boot"  # a new boot, in which the device answers
    PERSON = "person"


class Identified(Protocol):
    @property
    def id(self) -> str: ...


class Reason(msgspec.Struct, frozen=True):
    """One thing that can be wrong. The settings override it by name, and the reference page is made from it."""

    name: str
    severity: Severity
    action: Action
    summary: str  # what is wrong, as a sentence
    advice: str = ""  # what a person should do
    clears: Clears = Clears.READING
    after: float = 0  # seconds that a reading must stay bad before it counts
    steady: float = 0  # seconds that it must stay good, or the log quiet, before it clears
    boot_grace: bool = False  # normal while the host starts, so it does not count then
    remote: bool = False  # a switch may be the cause: cordon at most, never repair
    local: bool = False  # owes nothing to the control plane, so its service may be restarted while that is down
    effect: str = ""  # what this does to other devices, such as "gpu-down"
    symptom_of: tuple[str, ...] = ()  # effects that explain this: it then joins their incident
    repeats: int = 1  # a message is a mere event until it has come so often within `steady`

    def on(
        self,
        subject: Identified | str,
        detail: str = "",
        *,
        severity: Severity | None = None,
        action: Action | None = None,
        code: int | None = None,
    ) -> "Finding":
        """Find this of a device, of something named, or of the host as a whole (`""`).

        `severity` and `action` are for what only the evidence can tell, such as a decoded Xid.
        """
        name = subject if isinstance(subject, str) else subject.id
        return Finding(self, name, printable(detail), severity or self.severity, action or self.action, code)


class Finding(msgspec.Struct, frozen=True):
    reason: Reason
    subject: str
    detail: str
    severity: Severity
    action: Action
    code: int | None = None  # an Xid or SXid
    times: int = 1  # the errors that its message stands for

    @property
    def headline(self) -> str:
        return headline(self.subject, self.reason.summary, self.detail)


class Recovery(msgspec.Struct, frozen=True):
    """Evidence that something was put right."""

    subject: str  # "" for every GPU
    reset: bool = False  # the device was reset, or its driver loaded anew
    withdraws: tuple[str, ...] = ()  # reasons that its own source takes back


class Judgement(msgspec.Struct, omit_defaults=True):
    """What one rule found, and what it was able to look at."""

    findings: list[Finding] = []
    judged: set[str] = set()  # subjects whose value it read
    unknown: dict[str, str] = {}  # subjects that it could not read, with the cause
    first_look: set[str] = set()  # subjects whose counters it had not seen before, which proves nothing yet
    failed: bool = False  # a script or a plug-in could not do its job; `unknown` says why

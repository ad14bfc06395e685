"""What the CLI asks of the daemon over its socket, as one line of JSON each way, or through the API server."""

from typing import Any

import msgspec

from .diagnosis import Level, Order
from .findings import Reason
from .repair import Target
from .settings import Override


class Request(msgspec.Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    """Only root and the daemon's own user may send those that are not in `READS`."""


class GetStatus(Request, frozen=True):
    pass


class GetSnapshot(Request, frozen=True, omit_defaults=True):
    fresh: bool = False  # have the host read now, and wait a moment for that


class GetRecording(Request, frozen=True):
    pass


class Drill(Request, frozen=True):
    pass


class Clear(Request, frozen=True):
    incident: str


class Pause(Request, frozen=True):
    seconds: float


class Hold(Request, frozen=True):
    why: str


class Resume(Request, frozen=True):
    pass


class SetMaintenance(Request, frozen=True):
    seconds: float  # 0 ends it
    why: str = ""


class AcceptBaseline(Request, frozen=True):
    pass


class Repair(Request, frozen=True):
    remedy: str = ""  # or an action; without one, what smid would do next
    subject: str = ""
    dry_run: bool = True


class RunTest(Request, frozen=True):
    order: Order


class StopTest(Request, frozen=True):
    pass


class GetTest(Request, frozen=True):
    pass


AnyRequest = (
    GetStatus
    | GetSnapshot
    | GetRecording
    | Drill
    | Clear
    | Pause
    | Hold
    | Resume
    | SetMaintenance
    | AcceptBaseline
    | Repair
    | RunTest
    | StopTest
    | GetTest
)
READS = (GetStatus, GetSnapshot, GetRecording, GetTest)


class GetScreen(Request, frozen=True):
    """The status, laid out for a person. Only over the socket; smid/cli/prompt.py writes it by hand."""

    width: int
    version: str  # the client's
    settings: int  # the checksum of the client's


class Screen(msgspec.Struct, frozen=True):
    lines: list[list[tuple[str, str]]]  # of texts, each with its style
    exit_code: int


class GetDossier(Request, frozen=True):
    incident: str = ""  # without one, the node's


class GetEvents(Request, frozen=True):
    after: int | None = None  # a position in the store; without one, only the last position is told


class GetReason(Request, frozen=True):
    name: str


class GetTestDefaults(Request, frozen=True):
    pass


# Answered from the node's files, and so on the node itself without a daemon.
FileRequest = GetDossier | GetEvents | GetReason | GetTestDefaults


def is_read(request: AnyRequest | FileRequest) -> bool:
    return isinstance(request, (*READS, FileRequest))


class NewEvents(msgspec.Struct, frozen=True):
    position: int
    events: list[dict[str, Any]] = []


class SiteReason(msgspec.Struct, frozen=True):
    """A reason as the node's settings weigh it."""

    reason: Reason
    override: Override | None


class TestDefaults(msgspec.Struct, frozen=True):
    level: Level
    has_site_test: bool


class Proposal(msgspec.Struct, frozen=True):
    """The answer to `Repair`."""

    remedy: str = ""
    target: Target = Target()
    steps: list[str] = []
    objection: str = ""
    obstacles: list[str] = []  # for each faulty incident that has no remedy coming, why
    words: list[str] = []  # the steps and what follows them, for a person


class Reply(msgspec.Struct, frozen=True):
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: str = ""

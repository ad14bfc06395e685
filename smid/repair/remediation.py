"""What a remediation is made of. Plug-ins import this module."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ..cluster.base import Cluster
from ..host.root import Root
from ..model.findings import Action
from ..model.repair import Outcome, Reach, Step, Target, Undo
from ..model.settings import Settings
from ..model.snapshot import Snapshot


class Stop(Exception):
    """Ends a step without success. The message says why, to a person."""

    outcome = Outcome.FAILED


class Failed(Stop):
    """It was tried, in vain. The ladder goes on."""


class Skipped(Stop):
    """It cannot be done on this host. The ladder goes on."""

    outcome = Outcome.SKIPPED


class Refused(Stop):
    """Something is in the way that a person must move. The repair stops."""

    outcome = Outcome.REFUSED


class Wait(Stop):
    """Not now. It is asked again later."""

    outcome = Outcome.WAIT


class Cancelled(Stop):
    outcome = Outcome.CANCELLED


@dataclass(frozen=True)
class Job:
    """One run of a remediation."""

    target: Target
    settings: Settings
    snapshot: Snapshot  # the last one before the step
    root: Root
    cluster: Cluster
    remember: Callable[[Undo], None]  # call before stopping something; the runner puts it back whatever happens
    close_nvml: Callable[[], bool]  # smid lets go of the GPUs until the step ends; False if its child will not die
    cancel: threading.Event  # a person stepped in, or the deadline passed
    step: Step = field(default=Step(""))
    evicted: Callable[[list[str]], None] = lambda names: None  # records them
    mig: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by GPU: the profiles that it should have

    def sleep(self, seconds: float = 0) -> None:
        """Wait, and stop here if the step was cancelled. Call it before each change, too."""
        if self.cancel.wait(seconds):
            raise Cancelled("it was cancelled")


@dataclass(frozen=True)
class Remediation:
    name: str
    run: Callable[[Job], str]  # returns what it did, as a clause; raises `Stop`
    deadline: float = 60
    action: Action | None = None  # its rung on the ladders; None for the steps around a repair
    kinds: tuple[str, ...] = ()  # the kinds of `Target` that it can help; all if empty
    disruptive: bool = False  # needs a repair slot and a drained node
    preflight: Callable[[Job], None] | None = None  # raises `Stop` before anything is drained in vain
    resets: str = ""  # what counts as reset afterwards: "target", "gpus", or "host" for a reboot
    allowed: Callable[[Settings], bool] = lambda settings: True
    setting: str = ""  # the one that allows it
    reach: Reach = Reach.NODE  # of the drain before it

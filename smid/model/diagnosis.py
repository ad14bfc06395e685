"""The results of smid's own active tests, as `smid test --json` prints them."""

from collections.abc import Set
from enum import StrEnum

import msgspec

from .findings import Verdict


class Level(StrEnum):
    QUICK = "quick"
    STANDARD = "standard"
    BURN_IN = "burn-in"


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One test of one GPU: `degraded` if slow, `unknown` if it could not run, `unsupported` if it does not apply."""

    name: str  # memory, fp32, tensor-bf16, sustained, host-to-device, peer-3, ...
    status: Verdict
    summary: str = ""  # what went wrong and where: the SM, or the offset and the bit
    measured: float | None = None
    expected: float | None = None
    unit: str = ""


class GpuDiagnosis(msgspec.Struct, frozen=True, kw_only=True):
    pci: str
    uuid: str
    verdict: Verdict  # `unknown` if it was not tested
    summary: str = ""  # its gravest result, or why it was not tested
    tests: tuple[Result, ...] = ()


class Diagnosis(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Verdict
    level: Level
    seconds: float
    summary: str = ""
    gpus: tuple[GpuDiagnosis, ...] = ()


# What each GPU has measured in its recent passes: by UUID, then by test, oldest first.
Past = dict[str, dict[str, list[float]]]


class Occasion(StrEnum):
    RELEASE = "release"
    BY_HAND = "by-hand"
    NEW_NODE = "new-node"
    SCHEDULE = "schedule"


class Order(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A test that is to be run."""

    occasion: Occasion = Occasion.RELEASE
    level: Level = Level.QUICK
    gpus: tuple[str, ...] = ()  # by address; without any, all
    seconds: float | None = None  # of a burn-in
    site: bool = False  # run `repair.test` instead
    yields: bool = False  # the node takes work meanwhile, so the test stops when some comes
    past: Past = {}

    def is_refused(self, busy: Set[str], present: Set[str]) -> bool:
        """Whether jobs leave it nothing to test."""
        return bool(busy) if self.site else set(self.gpus or present) <= busy


class Progress(msgspec.Struct, frozen=True):
    """How far a test is. It ends with its diagnosis."""

    share: float = 0
    stage: str = ""
    diagnosis: Diagnosis | None = None


class Tested(msgspec.Struct, frozen=True):
    """An entry in a GPU's history."""

    time: float  # wall
    level: Level
    occasion: Occasion
    gpu: GpuDiagnosis


def not_tested(level: Level, why: str) -> Diagnosis:
    return Diagnosis(verdict=Verdict.UNKNOWN, level=level, seconds=0, summary=why)

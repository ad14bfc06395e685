"""The results of smid's own active tests, as `smid test --json` prints them."""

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

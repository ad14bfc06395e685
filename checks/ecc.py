"""GPU memory: errors since the last reset, and the GPU's record of memory that it had to give up."""

from collections.abc import Iterator

from msgspec.structs import replace

from smid.health.check import Check, CheckSettings, rule
from smid.health.seen import Seen
from smid.model.findings import Action, Clears, Finding, Reason, Severity
from smid.model.gpu import Gpu, Remap, Retired
from smid.model.reading import Unsupported
from smid.model.settings import Positive
from smid.model.text import counted

_RMA = "Run NVIDIA's field diagnostics, and return the GPU with its serial number."
_MOST_RETIRED_PAGES = 60  # NVIDIA's threshold for RMA; the GPU's table holds 64

UNCORRECTABLE = Reason(
    "ecc-uncorrectable",
    Severity.FAULTY,
    Action.RESET_GPU,
    "The GPU's memory had an error that ECC could not correct.",
    "Reset the GPU, which replaces the bad memory. Jobs that ran on it may have failed.",
    Clears.RESET,
    after=3,  # the driver counts an error before it logs that it has contained it
    effect="gpu-down",
)
CONTAINED = Reason(
    "ecc-contained",
    Severity.INFO,
    Action.NONE,
    "The GPU contained an uncorrectable memory error: one job ended, and the others are unharmed.",
    "Nothing needs doing.",
)
CORRECTABLE_RATE = Reason(
    "ecc-correctable-rate",
    Severity.DEGRADED,
    Action.NONE,
    "ECC is correcting errors unusually often.",
    "Watch this GPU: uncorrectable errors often follow.",
    steady=3600,
)
CORRECTABLE_STORM = Reason(
    "ecc-correctable-storm",
    Severity.FAULTY,
    Action.INSPECT,
    "ECC is correcting so many errors that the GPU stalls.",
    "It will look quiet once it is idle. Test it under load, then replace it or run `smid clear`.",
    Clears.PERSON,
    effect="gpu-down",
)
REMAP_PENDING = Reason(
    "remap-pending",
    Severity.DEGRADED,
    Action.RESET_GPU,
    "Bad memory is replaced by a spare at the next reset.",
    "Reset the GPU when it is idle. Work can go on until then.",
)
REMAP_FAILED = Reason(
    "remap-failed", Severity.FAULTY, Action.INSPECT, "No spare memory row is left; the GPU qualifies for RMA.", _RMA
)
SPARE_PENDING = Reason(
    "spare-pending",
    Severity.DEGRADED,
    Action.RESET_GPU,
    "A bad memory channel or TPC is replaced by a spare at the next reset.",
    "Reset the GPU when it is idle.",
)
RETIREMENT_PENDING = Reason(
    "retirement-pending",
    Severity.DEGRADED,
    Action.RESET_GPU,
    "A bad memory page stays in use until the next reset.",
    "Reset the GPU or reboot when the node is idle.",
)
RETIRED_TOO_MANY = Reason(
    "retired-pages-limit",
    Severity.FAULTY,
    Action.INSPECT,
    "The GPU has retired nearly all the pages that it can; it qualifies for RMA.",
    _RMA,
)
SRAM_THRESHOLD = Reason(
    "sram-threshold",
    Severity.FAULTY,
    Action.INSPECT,
    "The GPU's SRAM has had too many uncorrectable errors; it qualifies for RMA.",
    _RMA,
)
UNREPAIRABLE = Reason(
    "memory-unrepairable",
    Severity.FAULTY,
    Action.INSPECT,
    "The GPU reports memory that it cannot repair; it qualifies for RMA.",
    _RMA,
)


class EccSettings(CheckSettings, frozen=True):
    # NVIDIA gives no rate. A weak cell makes a few errors an hour; a GPU seen to stall made a million a minute.
    degraded_per_minute: Positive = 1_000
    faulty_per_minute: Positive = 100_000


def _repaired(gpu: Gpu) -> bool:
    """Memory was given up for an uncorrectable error, and the reset that completes that has happened."""
    if isinstance(gpu.remap, Remap):
        return gpu.remap.uncorrectable > 0 and not gpu.remap.pending
    return isinstance(gpu.retired, Retired) and gpu.retired.double_bit > 0 and not gpu.retired.pending


@rule(UNCORRECTABLE, CONTAINED)
def uncorrectable(seen: Seen) -> Iterator[Finding]:
    for gpu, ecc in seen.each_gpu(lambda gpu: gpu.ecc):
        detail = f"{counted(ecc.volatile_uncorrected, 'error')} since the last reset"
        if seen.unexplained(gpu, ecc.volatile_uncorrected, by=("xid-94",), old=_repaired(gpu)):
            yield UNCORRECTABLE.on(gpu, detail)
        elif ecc.volatile_uncorrected and not _repaired(gpu):
            yield CONTAINED.on(gpu, detail)


@rule(CORRECTABLE_RATE, CORRECTABLE_STORM)
def correctable(seen: Seen) -> Iterator[Finding]:
    for gpu, ecc in seen.each_gpu(lambda gpu: gpu.ecc):
        errors = seen.growth(gpu, "corrected", ecc.volatile_corrected, 60)
        if errors >= seen.settings.degraded_per_minute:
            reason = CORRECTABLE_STORM if errors >= seen.settings.faulty_per_minute else CORRECTABLE_RATE
            yield reason.on(gpu, f"{errors:,} in a minute")


@rule(REMAP_FAILED, REMAP_PENDING)
def row_remapping(seen: Seen) -> Iterator[Finding]:
    for gpu, remap in seen.each_gpu(lambda gpu: gpu.remap):
        if remap.failed:
            yield REMAP_FAILED.on(gpu, f"{counted(remap.uncorrectable, 'row')} remapped for uncorrectable errors")
        elif remap.pending:
            yield REMAP_PENDING.on(gpu)
    for gpu in seen.snapshot.gpus:
        # NVML does not say while MIG instances exist, so the log's word stands until the reset.
        if isinstance(gpu.remap, Unsupported) and not isinstance(gpu.retired, Retired) and seen.logged(gpu, "xid-63"):
            yield replace(REMAP_PENDING, clears=Clears.RESET).on(gpu, "by Xid 63")


@rule(RETIRED_TOO_MANY, RETIREMENT_PENDING)
def page_retirement(seen: Seen) -> Iterator[Finding]:
    for gpu, retired in seen.each_gpu(lambda gpu: gpu.retired):
        if (pages := retired.single_bit + retired.double_bit) >= _MOST_RETIRED_PAGES:
            yield RETIRED_TOO_MANY.on(gpu, counted(pages, "page"))
        elif retired.pending:
            yield RETIREMENT_PENDING.on(gpu)


@rule(SRAM_THRESHOLD)
def sram(seen: Seen) -> Iterator[Finding]:
    return (SRAM_THRESHOLD.on(gpu) for gpu, over in seen.each_gpu(lambda gpu: gpu.sram_threshold_exceeded) if over)


@rule(UNREPAIRABLE)
def unrepairable(seen: Seen) -> Iterator[Finding]:
    return (UNREPAIRABLE.on(gpu) for gpu, flag in seen.each_gpu(lambda gpu: gpu.unrepairable_memory) if flag)


@rule(SPARE_PENDING)
def spares(seen: Seen) -> Iterator[Finding]:
    return (SPARE_PENDING.on(gpu) for gpu, pending in seen.each_gpu(lambda gpu: gpu.repair_pending) if pending)


CHECK = Check(
    "ecc",
    "gpu",
    rules=(uncorrectable, correctable, row_remapping, page_retirement, sram, unrepairable, spares),
    settings=EccSettings,
)

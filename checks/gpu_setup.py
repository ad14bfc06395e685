"""GPUs that work, and are not fit for the next job: set up unlike their siblings, or held by a stray process."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from smid.health.check import rule
from smid.health.seen import Seen
from smid.model.baseline import Setup
from smid.model.findings import Action, Finding, Reason, Severity
from smid.model.gpu import Gpu
from smid.model.reading import value_or
from smid.model.snapshot import ServiceName
from smid.model.text import listed

from .siblings import usual

T = TypeVar("T")

_ACCEPT = "If it is meant to be so: smid baseline accept."
_CAPPED = 0.9  # of the highest limit among its siblings

ECC_OFF = Reason(
    "gpu-ecc-off",
    Severity.DEGRADED,
    Action.NONE,
    "ECC is off on this GPU and on for its siblings, so its memory errors go unseen.",
    f"Turn it on with `nvidia-smi -e 1`, then reset the GPU. {_ACCEPT}",
)
POWER_CAP = Reason(
    "gpu-power-capped",
    Severity.DEGRADED,
    Action.NONE,
    "The GPU has a lower power limit than its siblings, so it holds back every job that spans them.",
    f"Set it with `nvidia-smi -pl`. {_ACCEPT}",
    after=30,  # limits are set one GPU at a time
)
OTHER_VBIOS = Reason(
    "gpu-vbios-differs",
    Severity.DEGRADED,
    Action.NONE,
    "The GPU has another VBIOS than its siblings.",
    f"Update the board's firmware. {_ACCEPT}",
)
MIG_LOST = Reason(
    "mig-layout-lost",
    Severity.DEGRADED,
    Action.NONE,
    "The GPU has lost all its MIG instances.",
    f"Make them again: a reset or a reboot removes them. {_ACCEPT}",
    after=120,  # a MIG manager removes the old ones before it makes the new
    boot_grace=True,
    symptom_of=("gpu-down",),
)
STRAY = Reason(
    "gpu-stray-process",
    Severity.DEGRADED,
    Action.NONE,
    "A process that belongs to no job or pod holds memory on the GPU.",
    "Ask its owner, or end it. On a host with no scheduler this is only a note.",
    after=60,
)


def _with_siblings(seen: Seen, pick: Callable[[Setup], T | None]) -> Iterator[tuple[Gpu, T, list[T]]]:
    """Each GPU whose value no person has accepted, with the values of all of its model, its own included."""
    read = [(gpu, value) for gpu in seen.snapshot.gpus if (value := pick(Setup.of(gpu))) is not None]
    for gpu, value in read:
        seen.judge(value, gpu.id)
        if value != pick(seen.baseline.parts[gpu.id].accepted_setup):
            yield gpu, value, [theirs for other, theirs in read if other.name == gpu.name]


@rule(ECC_OFF)
def ecc_mode(seen: Seen) -> Iterator[Finding]:
    for gpu, on, modes in _with_siblings(seen, lambda setup: setup.ecc):
        if any(modes) and not on:
            yield ECC_OFF.on(gpu)


@rule(POWER_CAP)
def power_limit(seen: Seen) -> Iterator[Finding]:
    for gpu, limit, limits in _with_siblings(seen, lambda setup: setup.power_limit):
        if limit < _CAPPED * max(limits):
            yield POWER_CAP.on(gpu, f"{limit:.0f} W against {max(limits):.0f} W")


@rule(OTHER_VBIOS)
def vbios(seen: Seen) -> Iterator[Finding]:
    for gpu, version, versions in _with_siblings(seen, lambda setup: setup.vbios):
        if usual(versions) not in (None, version):
            yield OTHER_VBIOS.on(gpu, f"{version} against {usual(versions)}")


@rule(MIG_LOST)
def mig_layout(seen: Seen) -> Iterator[Finding]:
    for gpu in seen.snapshot.gpus:
        if isinstance(gpu.mig, bool):
            seen.judge(True, gpu.id)
            # A DRA driver makes an instance for each claim.
            if (had := seen.baseline.parts[gpu.id].mig) and not gpu.mig_profiles and not seen.snapshot.dra:
                if seen.repaired:  # the repair is not over until `restore-mig` has made them again
                    detail = f"it had {listed(had)} before its repair"
                    yield MIG_LOST.on(gpu, detail, severity=Severity.FAULTY, action=Action.RESTART_SERVICE)
                else:
                    yield MIG_LOST.on(gpu, f"it had {listed(had)}")


@rule(STRAY)
def strays(seen: Seen) -> Iterator[Finding]:
    if (uses := value_or(seen.snapshot.uses, None)) is None or seen.testing:
        return
    scheduled = seen.scheduled or seen.snapshot.service(ServiceName.KUBELET).running
    for gpu in seen.snapshot.gpus:
        seen.judge(uses, gpu.id)
        outside = [use for use in uses if use.gpu == gpu.id and use.holder.startswith("user ")]
        if named := [
            f"{process.name}, pid {process.pid}, of {use.holder}" for use in outside for process in use.processes
        ]:
            yield STRAY.on(
                gpu,
                "; ".join(named if len(named) <= 3 else [*named[:3], "and more"]),
                severity=None if scheduled else Severity.INFO,
            )


RULES = (ecc_mode, power_limit, vbios, mig_layout, strays)

"""MIG layouts, which a reset, a reload of the driver and a reboot all remove."""

import re
from collections.abc import Collection

from smid.model.text import listed
from smid.repair.remediation import Failed, Job, Refused, Skipped

from .commands import ask, change
from .smi import need_smi, nvidia_smi

Layouts = dict[str, tuple[str, ...]]  # the profiles of a GPU's instances, by its UUID

_PROFILE = re.compile(r"(\d+)g\.(\d+)gb(?:[+-][a-z.]+)?")  # of a GPU instance that is not divided further


def layouts(job: Job, only: Collection[str] = ()) -> Layouts:
    """What is to be put back on these GPUs, or on all. Ask after the drain."""
    uuids = {gpu.id: gpu.uuid for gpu in job.snapshot.gpus}
    if job.target.uuid:
        uuids.setdefault(job.target.subject, job.target.uuid)
    known = {uuids[id]: profiles for id, profiles in job.mig.items() if id in uuids}
    known |= {gpu.uuid: gpu.mig_profiles for gpu in job.snapshot.gpus if gpu.mig_profiles}
    known = {uuid: profiles for uuid, profiles in known.items() if uuid in only or not only}
    if known and job.snapshot.dra:
        # Instances that a DRA driver made for claims went with their pods. It does not make the others again.
        present = _present(job)
        known = {uuid: present.get(uuid, ()) for uuid in known}
    return {uuid: profiles for uuid, profiles in known.items() if profiles}


def lay_out(job: Job, wanted: Layouts) -> str:
    """Call it while the GPUs' clients are stopped: they look for instances only as they start."""
    present, problems = _present(job) if wanted else {}, []
    for uuid, profiles in wanted.items():
        try:
            if sorted(present.get(uuid, ())) != sorted(profiles):
                _make(job, uuid, profiles)
        except (Failed, Skipped) as error:
            problems.append(f"{uuid} ({listed(profiles)}): {error}")
    if problems:  # no stronger remedy would bring a layout back
        raise Refused(f"the MIG layout could not be put back on {listed(problems, 2)}")
    return f"the MIG layout of {listed(wanted)}" if wanted else ""


def _make(job: Job, uuid: str, profiles: tuple[str, ...]) -> None:
    sizes = {name: (int(match[1]), int(match[2])) for name in profiles if (match := _PROFILE.fullmatch(name))}
    if sizes.keys() != set(profiles):
        raise Failed("smid can make only instances that are not divided further")
    smi = need_smi(job)
    change(job, *smi, "-i", uuid, "-mig", "1")  # from Hopper on, the mode is lost too
    # Small ones, placed first, can leave no room for a large one.
    largest_first = sorted(profiles, key=sizes.__getitem__, reverse=True)
    change(job, *smi, "mig", "-i", uuid, "-cgi", ",".join(largest_first), "-C")


def _present(job: Job) -> Layouts:
    """A GPU that does not answer is left out."""
    smi = nvidia_smi(job)
    try:
        listing = ask(job, *smi, "-L", timeout=60).output if smi else ""
    except Failed:
        return {}
    _, *parts = re.split(r"\(UUID: (GPU-[\w-]+)\)", listing)
    return {
        uuid: tuple(re.findall(r"MIG (\S+) +Device", text)) for uuid, text in zip(parts[::2], parts[1::2], strict=True)
    }

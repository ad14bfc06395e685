"""The smallest share of a GPU that would have fitted what a workload really used."""

import math

_HEADROOM = 1.1  # readings are seconds apart, and miss brief peaks
_USABLE = 0.88  # of the gigabytes in a MIG profile's name, at the least

# By model and least memory in GiB: each profile's compute slices and gigabytes, smallest first.
_PROFILES = (
    (("GB200",), 170, ((1, 23), (1, 47), (2, 47), (3, 93), (4, 93))),
    (("B200",), 170, ((1, 23), (1, 45), (2, 45), (3, 90), (4, 90))),
    (("H200",), 135, ((1, 18), (1, 35), (2, 35), (3, 71), (4, 71))),
    (("H100", "GH200"), 94.5, ((1, 12), (1, 24), (2, 24), (3, 48), (4, 48))),
    (("H100",), 90, ((1, 12), (1, 24), (2, 24), (3, 47), (4, 47))),
    (("H100", "H800", "A100", "A800"), 75, ((1, 10), (1, 20), (2, 20), (3, 40), (4, 40))),
    (("A100", "A800"), 38, ((1, 5), (1, 10), (2, 10), (3, 20), (4, 20))),
    (("A30",), 22, ((1, 6), (2, 12))),
)


def hami_share(memory_mib: int, busy: int | None, gpu_mib: int) -> tuple[int, int | None]:
    """Values for `nvidia.com/gpumem` and `nvidia.com/gpucores`."""
    memory = min(gpu_mib, math.ceil(memory_mib * _HEADROOM / 256) * 256)
    return memory, None if busy is None else min(100, max(5, math.ceil(busy / 5) * 5))


def mig_profile(model: str, memory_mib: int, busy: int | None, gpu_mib: int) -> str | None:
    """None where only the whole GPU would do, or it has no MIG."""
    words = set(model.replace("-", " ").split())
    known = (profiles for models, least, profiles in _PROFILES if words & {*models} and gpu_mib >= least * 1024)
    slices = 4 if "A30" in words else 7
    for compute, gigabytes in next(known, ()):
        if memory_mib * _HEADROOM <= gigabytes * 1024 * _USABLE and (busy or 0) <= 100 * compute / slices:
            return f"{compute}g.{gigabytes}gb"
    return None

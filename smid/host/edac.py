"""The host's own memory errors, as EDAC counts them."""

from ..model.reading import Reading
from ..model.snapshot import MemoryErrors
from . import sysfs
from .root import Root
from .sysfs import reading


@reading
def read_memory(root: Root) -> Reading[tuple[MemoryErrors, ...]]:
    folder = f"{root.path}/sys/devices/system/edac/mc"
    return sysfs.gather(_controller(folder, f"mc{number}") for number in sysfs.numbered(folder, "mc"))


@reading
def _controller(folder: str, name: str) -> Reading[MemoryErrors]:
    corrected, uncorrected = (int(sysfs.read_or(f"{folder}/{name}/{kind}_count", "0")) for kind in ("ce", "ue"))
    firmware_first = sysfs.peek(f"{folder}/{name}/mc_name") == "ghes_edac"
    return MemoryErrors(id=name, corrected=corrected, uncorrected=uncorrected, firmware_first=firmware_first)

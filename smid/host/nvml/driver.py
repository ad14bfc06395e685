"""What files say of the NVIDIA driver. Nothing here loads NVML or opens a GPU."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ..root import Root
from ..sysfs import exists, names, peek

LIBRARY = "libnvidia-ml.so.1"
_OPERATOR_ROOT = "run/nvidia/driver"
_FOLDERS = ("usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib")
_GPU_NODE = re.compile(r"nvidia\d+")
_VERSION = re.compile(r"\b\d{3,}\.\d+(?:\.\d+)?\b")


def version_in(text: str) -> str | None:
    """The driver release in a file name, a banner, or NVML's own version (which starts with CUDA's major)."""
    match = _VERSION.search(text)
    return match[0] if match else None


def module_version(root: Root) -> str | None:
    return version_in(peek(f"{root.path}/sys/module/nvidia/version") or peek(f"{root.path}/proc/driver/nvidia/version"))


def would_be_loaded(root: Root) -> bool:
    """Whether starting NVML as root would load the module, undoing an administrator's rmmod. smid only reads."""
    if not root.is_real or module_version(root) or not (root / "proc/modules").exists():
        return False
    return any(peek(str(vendor)) == "0x10de" for vendor in (root / "sys/bus/pci/devices").glob("*/vendor"))


def bound_gpus(root: Root) -> list[str]:
    """The addresses of the devices that the driver has taken, in the bus's order."""
    top = f"{root.path}/sys/bus/pci/devices"
    return sorted(pci for pci in names(top) if os.path.realpath(f"{top}/{pci}/driver").endswith("/nvidia"))


def operator_libraries(root: Root, library: str = LIBRARY) -> list[Path]:
    """NVML, or another of the driver's libraries, in the GPU Operator's driver container."""
    if not exists(f"{root.path}/{_OPERATOR_ROOT}"):
        return []
    top, found = root / _OPERATOR_ROOT, []
    for folder in _FOLDERS:
        path = top / folder / library
        with suppress(OSError):
            # An absolute link means the container's root, not ours.
            if path.is_symlink() and (target := path.readlink()).is_absolute():
                path = top / target.relative_to("/")
            if path.is_file():
                found.append(path)
    return found


def is_confined(root: Root) -> bool:
    """Whether this process was given only some of the GPUs, or none."""
    visible = os.environ.get("NVIDIA_VISIBLE_DEVICES", "")
    if visible.rpartition("=")[2] not in ("", "all", "void"):  # CDI spells it nvidia.com/gpu=all
        return True
    nodes = filter(_GPU_NODE.fullmatch, names(f"{root.path}/dev"))
    return not all(os.access(f"{root.path}/dev/{node}", os.R_OK | os.W_OK) for node in nodes)


def fingerprint(root: Root) -> tuple[object, ...]:
    """A value that changes with the module, the GPUs that it has bound, or a library in one of the usual places."""
    marks: list[object] = [module_version(root), *names(f"{root.path}/proc/driver/nvidia/gpus")]
    folders = [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *(f"/{name}" for name in _FOLDERS)]
    for path in [*(f"{folder}/{LIBRARY}" for folder in folders), *map(str, operator_libraries(root))]:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116 - a Path costs more than the call
            marks.append((status.st_ino, status.st_mtime_ns))
    return tuple(marks)

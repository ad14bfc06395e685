"""Finds the host's libcuda, as NVML is found."""

import ctypes
from contextlib import suppress
from pathlib import Path

from ..host.nvml.driver import operator_libraries
from ..host.root import Root
from .messages import Trouble, TroubleError

LIBRARY = "libcuda.so.1"
_COMPILERS = ("libnvidia-gpucomp", "libnvidia-nvvm", "libnvidia-ptxjitcompiler")  # each may need those before it


def load(root: Root) -> ctypes.CDLL:
    problem = "was not found"
    for path in [LIBRARY, *map(str, operator_libraries(root, LIBRARY))]:
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            if not str(error).startswith(f"{LIBRARY}: cannot open"):
                problem = f"could not be loaded: {error}"
            continue
        _load_compilers()
        return library
    raise TroubleError(Trouble.UNTESTED, f"{LIBRARY} {problem}")


def _load_compilers() -> None:
    """libcuda opens these by bare name, which in a container, or the Operator's root, only finds what is loaded."""
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        folder, found, version = line.partition("/libcuda.so.")
        if found:
            for name in _COMPILERS:
                with suppress(OSError):  # which of them a driver has depends on its age
                    ctypes.CDLL(f"{folder[folder.find('/') :]}/{name}.so.{version}")
            return

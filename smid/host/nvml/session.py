"""NVML from load to shutdown: the driver's state, and a walk over its GPUs."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pynvml as nv

from ...model.gpu import DriverState, Gpu, Nvidia, UnreadGpu
from ...model.pci import pci_address
from ...model.text import printable
from ..root import Root
from . import driver
from .calls import ABSENT, HANDLE_FAULTS, STALE, Device, LostError, describe, optional
from .events import XidWatch
from .gpu import GpuReader
from .inforom import Inforoms
from .messages import NvmlAnswer, Xid

_REFUSALS = {
    nv.NVML_ERROR_LIBRARY_NOT_FOUND: (DriverState.NO_LIBRARY, f"{driver.LIBRARY} was not found"),
    nv.NVML_ERROR_DRIVER_NOT_LOADED: (DriverState.NOT_LOADED, "the nvidia kernel module is not loaded"),
    nv.NVML_ERROR_NO_PERMISSION: (DriverState.DENIED, "this process may not open the NVIDIA devices"),
    nv.NVML_ERROR_OPERATING_SYSTEM: (DriverState.DENIED, "the operating system blocks access to the GPUs"),
    nv.NVML_ERROR_TIMEOUT: (DriverState.TIMEOUT, "NVML timed out waiting for the driver"),
}
_GONE = (nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_UNKNOWN)


class _Opened(NamedTuple):
    """What asking for a GPU's handle and identity gave."""

    number: int
    pci: str | None
    uuid: str = ""
    handle: object = None
    code: int = nv.NVML_SUCCESS


class Session:
    def __init__(self, root: Root, on_xid: Callable[[Xid], None]) -> None:
        self._root = root
        self._watch = XidWatch(on_xid)
        self._inforoms = Inforoms()
        self._open = False
        self._versions: tuple[str | None, str | None, str | None] = (None, None, None)
        self._readers: dict[str, GpuReader] = {}  # by UUID: an index names another GPU once one is hidden

    def read(self) -> NvmlAnswer:
        try:
            if not self._open:
                self._start()
            count = nv.nvmlDeviceGetCount()
        except OSError as error:
            return NvmlAnswer(Nvidia(state=DriverState.NO_LIBRARY, detail=printable(str(error))))
        except nv.NVMLError as error:
            return NvmlAnswer(self._refusal(error.value))
        opened = self._open_all(count)
        self._watch.follow((gpu.handle, gpu.pci) for gpu in opened if gpu.pci and gpu.uuid)
        self._inforoms.refresh({gpu.uuid: gpu.handle for gpu in opened if gpu.uuid})
        found = [self._read_gpu(gpu) for gpu in opened]
        codes = {code for _, code in found}
        module, library, cuda = self._versions
        nvidia = Nvidia(
            state=DriverState.OK,
            driver_version=module,
            library_version=library,
            cuda_version=cuda,
            confined=nv.NVML_ERROR_NO_PERMISSION in codes,
            gpus=tuple(gpu for gpu, _ in found if isinstance(gpu, Gpu)),
            unread=tuple(gpu for gpu, _ in found if isinstance(gpu, UnreadGpu)),
        )
        return NvmlAnswer(nvidia, stale=not codes.isdisjoint(STALE))

    def close(self) -> None:
        if self._open:
            stopped = self._watch.stop()
            self._inforoms.stop()
            if stopped:  # never beneath a call; the end of the process lets go of the driver too
                optional(nv.nvmlShutdown)

    def _start(self) -> None:
        nv.nvmlLib = self._load()
        if driver.would_be_loaded(self._root):
            raise nv.NVMLError(nv.NVML_ERROR_DRIVER_NOT_LOADED)
        nv.nvmlInit()
        self._open = True
        module, cuda = optional(nv.nvmlSystemGetDriverVersion), optional(nv.nvmlSystemGetCudaDriverVersion)
        self._versions = (
            printable(module) if module else None,
            _library_version(),
            f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        )

    def _load(self) -> ctypes.CDLL:
        problem = f"{driver.LIBRARY} was not found"
        for path in (driver.LIBRARY, *driver.operator_libraries(self._root)):
            try:
                return ctypes.CDLL(str(path))
            except OSError as error:
                if not str(error).startswith(f"{driver.LIBRARY}: cannot open"):
                    problem = f"{driver.LIBRARY} could not be loaded: {error}"
        raise OSError(problem)

    def _refusal(self, code: int) -> Nvidia:
        module, library = driver.module_version(self._root), _library_version()
        if code == nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            state, unknown = DriverState.MISMATCH, "of unknown version"
            detail = f"the NVML library ({library or unknown}) does not match the kernel module ({module or unknown})"
        else:
            state, detail = _REFUSALS.get(code, (DriverState.FAILED, f"NVML failed: {describe(code)}"))
        return Nvidia(state=state, detail=detail, driver_version=module, library_version=library)

    def _open_all(self, count: int) -> list[_Opened]:
        opened = [self._identify(index, nv.nvmlDeviceGetHandleByIndex, index) for index in range(count)]
        if not any(gpu.code in HANDLE_FAULTS for gpu in opened):
            return opened
        # By index, NVML names no GPU, and may refuse every one for the fault of one. By address it does neither.
        nameless = [gpu.number for gpu in opened if not gpu.pci]
        named = {gpu.pci for gpu in opened}
        retried = [
            self._identify(0, nv.nvmlDeviceGetHandleByPciBusId, pci)._replace(pci=pci)
            for pci in driver.bound_gpus(self._root)
            if pci not in named
        ]
        retried = [gpu for gpu in retried if gpu.code not in (nv.NVML_ERROR_NOT_FOUND, *ABSENT)]
        if len(retried) == len(nameless):
            for index, gpu in zip(nameless, retried, strict=True):  # NVML counts in the bus's order
                opened[index] = gpu._replace(number=index)
        return opened

    def _identify(self, index: int, get_handle: Callable[[Any], object], key: int | str) -> _Opened:
        pci = None
        try:
            handle = get_handle(key)
            try:
                info = nv.nvmlDeviceGetPciInfo(handle)
                pci = pci_address(info.busId or info.busIdLegacy)
            except nv.NVMLError:
                known = self._readers.get(optional(nv.nvmlDeviceGetUUID, handle))
                pci = known.pci if known else None
                raise
            return _Opened(index, pci, printable(nv.nvmlDeviceGetUUID(handle)), handle)
        except nv.NVMLError as error:
            return _Opened(index, pci, code=error.value)
        except UnicodeDecodeError:
            return _Opened(index, pci)

    def _read_gpu(self, opened: _Opened) -> tuple[Gpu | UnreadGpu, int]:
        """The GPU, and the NVML code that says most about its handle."""
        index, pci, uuid, handle, code = opened
        if not (pci and uuid):
            error = describe(code) if code else "no readable identity"
            return UnreadGpu(index=index, error=error, lost=code in _GONE, pci=pci), code

        if uuid not in self._readers or self._readers[uuid].pci != pci:
            self._readers[uuid] = GpuReader(pci, uuid)
        device = Device(handle)
        try:
            gpu = self._readers[uuid].read(device, index, self._inforoms.corrupted.get(uuid))
        except LostError:
            lost = nv.NVML_ERROR_GPU_IS_LOST
            return UnreadGpu(index=index, error=describe(lost), lost=True, pci=pci), lost
        return gpu, nv.NVML_ERROR_UNINITIALIZED if device.stale else nv.NVML_SUCCESS


def _library_version() -> str | None:
    """NVML's version, from the name of the mapped file, which is there to read even when NVML will not start."""
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            if version := driver.version_in(line.partition("/libnvidia-ml.so.")[2]):
                return version
    return driver.version_in(optional(nv.nvmlSystemGetNVMLVersion) or "")

"""NVML from load to shutdown: the driver's state, and a walk over its GPUs."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pynvml as nv

from ...model.gpu import DriverState, Gpu, Nvidia, UnreadGpu
from ...model.pci import pci_address
from ...model.text import printable
from ..root import Root
from . import driver
from .calls import STALE, Device, LostError, describe, optional
from .events import XidWatch
from .gpu import GpuReader
from .messages import Answer, Xid

_REFUSALS = {
    nv.NVML_ERROR_LIBRARY_NOT_FOUND: (DriverState.NO_LIBRARY, f"{driver.LIBRARY} was not found"),
    nv.NVML_ERROR_DRIVER_NOT_LOADED: (DriverState.NOT_LOADED, "the nvidia kernel module is not loaded"),
    nv.NVML_ERROR_NO_PERMISSION: (DriverState.DENIED, "this process may not open the NVIDIA devices"),
    nv.NVML_ERROR_OPERATING_SYSTEM: (DriverState.DENIED, "the operating system blocks access to the GPUs"),
    nv.NVML_ERROR_TIMEOUT: (DriverState.TIMEOUT, "NVML timed out waiting for the driver"),
}
_GONE = (nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_UNKNOWN)


class Session:
    def __init__(self, root: Root, on_xid: Callable[[Xid], None]) -> None:
        self._root = root
        self._watch = XidWatch(on_xid)
        self._open = False
        self._versions: tuple[str | None, str | None, str | None] = (None, None, None)
        self._readers: dict[str, GpuReader] = {}  # by UUID: an index names another GPU once one is hidden

    def read(self) -> Answer:
        try:
            if not self._open:
                self._start()
            count = nv.nvmlDeviceGetCount()
        except OSError as error:
            return Answer(Nvidia(state=DriverState.NO_LIBRARY, detail=printable(str(error))))
        except nv.NVMLError as error:
            return Answer(self._refusal(error.value))
        found = [self._read_gpu(index) for index in range(count)]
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
        return Answer(nvidia, stale=not codes.isdisjoint(STALE))

    def close(self) -> None:
        if self._open:
            self._watch.stop()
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

    def _read_gpu(self, index: int) -> tuple[Gpu | UnreadGpu, int]:
        """The GPU, and the NVML code that says most about its handle."""
        pci = None
        try:
            handle = nv.nvmlDeviceGetHandleByIndex(index)
            try:
                pci = _address(handle)
            except nv.NVMLError:
                known = self._readers.get(optional(nv.nvmlDeviceGetUUID, handle))
                pci = known.pci if known else None
                raise
            uuid = printable(nv.nvmlDeviceGetUUID(handle))
        except nv.NVMLError as error:
            return UnreadGpu(index=index, error=describe(error.value), lost=error.value in _GONE, pci=pci), error.value
        except UnicodeDecodeError:
            uuid = ""
        if not (pci and uuid):
            return UnreadGpu(index=index, error="no readable identity", lost=False, pci=pci), nv.NVML_SUCCESS

        if uuid not in self._readers or self._readers[uuid].pci != pci:
            self._readers[uuid] = GpuReader(pci, uuid)
        self._watch.add(handle, pci)
        device = Device(handle)
        try:
            gpu = self._readers[uuid].read(device, index)
        except LostError:
            lost = nv.NVML_ERROR_GPU_IS_LOST
            return UnreadGpu(index=index, error=describe(lost), lost=True, pci=pci), lost
        return gpu, nv.NVML_ERROR_UNINITIALIZED if device.stale else nv.NVML_SUCCESS


def _address(handle: object) -> str | None:
    info = nv.nvmlDeviceGetPciInfo(handle)
    return pci_address(info.busId or info.busIdLegacy)


def _library_version() -> str | None:
    """From the name of the mapped file, which is there to read even when NVML will not start."""
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            if version := driver.version_in(line.partition("/libnvidia-ml.so.")[2]):
                return version
    return driver.version_in(optional(nv.nvmlSystemGetNVMLVersion) or "")

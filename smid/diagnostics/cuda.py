"""The calls of CUDA's driver API that the tests make, and what their errors mean."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any
from uuid import UUID

from .messages import Trouble, TroubleError
from .starvation import Starvation

_INT, _HANDLE = POINTER(c_int), POINTER(c_void_p)
CALLS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorName": (c_int, POINTER(c_char_p)),
    "cuDeviceGetCount": (_INT,),
    "cuDeviceGet": (_INT, c_int),
    "cuDeviceGetUuid": (c_void_p, c_int),
    "cuDeviceGetUuid_v2": (c_void_p, c_int),
    "cuDeviceGetAttribute": (_INT, c_int, c_int),
    "cuDeviceGetP2PAttribute": (_INT, c_int, c_int, c_int),
    "cuDeviceCanAccessPeer": (_INT, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (_HANDLE, c_int),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuCtxEnablePeerAccess": (c_void_p, c_uint),
    "cuModuleLoadData": (_HANDLE, c_char_p),
    "cuModuleGetFunction": (_HANDLE, c_void_p, c_char_p),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, _HANDLE),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemAllocHost_v2": (_HANDLE, c_size_t),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuMemcpyPeer": (c_uint64, c_void_p, c_uint64, c_void_p, c_size_t),
    "cuEventCreate": (_HANDLE, c_uint),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
}

OUT_OF_MEMORY = 2
UNCORRECTABLE_ECC = 214
PEER_ALREADY_ENABLED = 704
TOO_MANY_PEERS = 711

_CRASH = "a kernel crashed"
_FAULTS = {
    UNCORRECTABLE_ECC: "its memory had an uncorrectable ECC error",
    220: "an NVLink had an uncorrectable error",
    226: "the GPU contained an error",
    702: "a kernel timed out",
    **dict.fromkeys([700, 714, 715, 716, 717, 718, 719], _CRASH),
    999: "the driver lost track of the GPU",
}
_EXCUSES = {
    OUT_OF_MEMORY: "too little memory is free",
    34: "libcuda.so.1 is the toolkit's stub, not the driver's",
    46: "the GPU is busy, or its compute mode forbids another process",
    100: "CUDA does not see the GPU",
    **dict.fromkeys([209, 218, 222], "the driver cannot compile smid's kernels"),
    221: "the driver's compiler, libnvidia-ptxjitcompiler.so.1, was not found",
    223: "the driver's compiler is switched off",
    802: "Fabric Manager is not ready",
    **dict.fromkeys([803, 804], "libcuda.so.1 does not match the kernel module"),
    **dict.fromkeys(range(805, 811), "the MPS server is in the way"),
    999: "CUDA does not start; it needs the module nvidia_uvm",
}


class CudaError(Exception):
    def __init__(self, code: int, detail: str) -> None:
        super().__init__(detail)
        self.code = code

    def explain(self, *, started: bool) -> tuple[Trouble, str]:
        """Until a context has `started`, too much else can go wrong to blame the GPU for a vague error."""
        if self.code in _FAULTS and (started or self.code == UNCORRECTABLE_ECC):
            return Trouble.ERROR, f"{_FAULTS[self.code]} ({self})"
        return Trouble.UNTESTED, f"{_EXCUSES.get(self.code, 'the driver refused')} ({self})"


class Cuda:
    """`beat` is called whenever a GPU has finished some work."""

    def __init__(self, library: ctypes.CDLL, beat: Callable[[], None] = lambda: None) -> None:
        self._library = library
        self.beat = beat
        self.starvation = Starvation()
        self.call("cuInit", 0)

    def call(self, name: str, *arguments: object) -> None:
        if code := self._function(name)(*arguments):
            text = c_char_p()
            if hasattr(self._library, "cuGetErrorName"):
                self._function("cuGetErrorName")(code, byref(text))
            raise CudaError(code, f"{name}: {(text.value or b'error').decode(errors='replace')}, {code}")

    def get(self, name: str, *arguments: object) -> Any:
        """For the calls whose first argument receives their answer."""
        answer = CALLS[name][0]._type_()
        self.call(name, byref(answer), *arguments)
        return answer.value

    def hint(self, name: str, *arguments: object) -> int:
        """A number that the tests can do without: 0 if the driver does not say."""
        try:
            return int(self.get(name, *arguments))
        except (CudaError, TroubleError):
            return 0

    def find(self, uuid: str) -> int:
        """CUDA numbers its devices in an order of its own."""
        name = "cuDeviceGetUuid_v2" if hasattr(self._library, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
        raw = ctypes.create_string_buffer(16)
        for ordinal in range(self.get("cuDeviceGetCount")):
            device: int = self.get("cuDeviceGet", ordinal)
            self.call(name, raw, device)
            if f"gpu-{UUID(bytes=raw.raw)}" == uuid.lower():
                return device
        raise TroubleError(Trouble.UNTESTED, "CUDA does not see the GPU")

    def _function(self, name: str) -> Any:
        if not hasattr(self._library, name):
            raise TroubleError(Trouble.UNTESTED, f"libcuda.so.1 lacks {name}")
        function = getattr(self._library, name)
        function.argtypes = CALLS[name]
        return function

"""One GPU, through CUDA: its memory, its kernels and its clock."""

import ctypes
import time
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from .cuda import Cuda
from .messages import Trouble, TroubleError

THREADS = 256
OLDEST = 70
# The first architecture that runs each kernel, which also names its file.
TARGETS = {
    **dict.fromkeys(["fill", "check", "copy", "fp32", "fp64", "tensor_fp16", "sustained"], OLDEST),
    "tensor_int8": 75,
    **dict.fromkeys(["tensor_bf16", "tensor_tf32"], 80),
}
LAUNCH_SECONDS = 0.05  # long enough to hide the host's turn, and short enough to stop at once

_BLOCKS_PER_SM = 6  # whole waves, whether one, two, three or six blocks fit in an SM
_BYTES_PER_BLOCK = 256 << 10  # so that the blocks' own results leave nearly all memory to be tested
_SM_COUNT, _INTEGRATED, _MAJOR, _MINOR = 16, 18, 75, 76


class Device:
    """Nothing is ever freed: the process ends instead."""

    def __init__(self, cuda: Cuda, uuid: str) -> None:
        self.cuda = cuda
        self.number = cuda.find(uuid)
        self.sms, major, minor = (cuda.get("cuDeviceGetAttribute", a, self.number) for a in (_SM_COUNT, _MAJOR, _MINOR))
        self.architecture: int = 10 * major + minor
        if self.architecture < OLDEST:
            raise TroubleError(Trouble.UNTESTED, "the GPU is older than Volta")
        if cuda.hint("cuDeviceGetAttribute", _INTEGRATED, self.number) == 1:
            raise TroubleError(Trouble.UNTESTED, "the GPU has no memory but the host's")
        self.context = cuda.get("cuDevicePrimaryCtxRetain", self.number)
        self.enter()
        room = self.free_bytes() // (self.sms * _BYTES_PER_BLOCK)
        self.blocks: int = self.sms * max(2, min(room, _BLOCKS_PER_SM))
        self.spent = 0.0  # seconds of timed work
        self._events = [cuda.get("cuEventCreate", 0) for _ in range(2)]
        self._kernels: dict[str, int] = {}

    def enter(self) -> None:
        self.cuda.call("cuCtxSetCurrent", self.context)

    def load_kernels(self) -> None:
        for target in sorted({target for target in TARGETS.values() if target <= self.architecture}):
            ptx = Path(__file__).with_name("kernels") / f"sm_{target}.ptx"
            module = self.cuda.get("cuModuleLoadData", ptx.read_bytes())
            for name in (name for name in TARGETS if TARGETS[name] == target):
                self._kernels[name] = self.cuda.get("cuModuleGetFunction", module, name.encode())
            self.cuda.beat()

    def free_bytes(self) -> int:
        free, total = c_size_t(), c_size_t()
        self.cuda.call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def allocate(self, size: int) -> int:
        return int(self.cuda.get("cuMemAlloc_v2", size))

    def write(self, address: int, data: bytes) -> None:
        self.cuda.call("cuMemcpyHtoD_v2", address, data, len(data))

    def read(self, address: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self.cuda.call("cuMemcpyDtoH_v2", data, address, size)
        return data.raw

    def launch(self, kernel: str, blocks: int, *arguments: c_uint32 | c_uint64) -> None:
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        self.cuda.call("cuLaunchKernel", self._kernels[kernel], blocks, 1, 1, THREADS, 1, 1, 0, None, pointers, None)

    def time(self, work: Callable[[], object], repeats: int = 1) -> float:
        """Waits for the work, and returns the seconds that one repeat took by the GPU's clock."""
        began = time.monotonic()
        with self.cuda.starvation.submitting():
            self.cuda.call("cuEventRecord", self._events[0], None)
            for _ in range(repeats):
                work()
            self.cuda.call("cuEventRecord", self._events[1], None)
        self.cuda.call("cuCtxSynchronize")
        seconds: float = max(self.cuda.get("cuEventElapsedTime", *self._events) / 1e3, 1e-9)
        self.cuda.starvation.count(seconds)
        self.spent += max(seconds, time.monotonic() - began)
        self.cuda.beat()
        return seconds / repeats


class Pace:
    """How much work to give the GPU at a time, from how long the last lot took."""

    def __init__(self, device: Device, least: int, most: int, seconds: float = LAUNCH_SECONDS) -> None:
        self.amount = least
        self.settled = False  # whether the last lot was about as long as it should be
        self._device, self._least, self._most, self._seconds = device, least, most, seconds
        self._mark = device.spent

    def adjust(self) -> None:
        took, self._mark = self._device.spent - self._mark, self._device.spent
        self.settled = took >= self._seconds / 2 or self.amount == self._most
        wanted = int(self.amount * min(self._seconds / took, 16))
        self.amount = max(self._least, min(wanted, self._most))

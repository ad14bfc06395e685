"""Checked and timed copies between the host and a GPU, and between GPUs."""

import ctypes
import os
from collections.abc import Callable
from functools import partial

from .cuda import PEER_ALREADY_ENABLED, TOO_MANY_PEERS, CudaError
from .device import Device
from .messages import Outcome, Task, Trouble, TroubleError
from .strikes import Strikes
from .timing import sample

MOST_BYTES = 64 << 20  # at which a copy's start costs about 1% on PCIe
_NOISE_BYTES = 1 << 18
_PERFORMANCE_RANK = 1
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


class Copies:
    """Each copy is one leg of a trip from pinned memory and back, which must bring home what it took."""

    def __init__(self, device: Device, size: int) -> None:
        self._device, self._size = device, size
        self._sent, self._received = (device.cuda.get("cuMemAllocHost_v2", size) for _ in range(2))

    def test_host(self, task: Task, address: int) -> Outcome:
        copy = self._upload if task.test == "host-to-device" else self._download
        return self._test(partial(copy, address), task, (self._device, address), (self._device, address))

    def test_peer(self, task: Task, source: tuple[Device, int], target: tuple[Device, int]) -> Outcome:
        """Both ends are a GPU and an address on it."""
        (sender, origin), (receiver, destination), cuda = source, target, self._device.cuda
        if not cuda.get("cuDeviceCanAccessPeer", sender.number, receiver.number):
            return Outcome(Trouble.UNSUPPORTED, "the two GPUs cannot reach each other's memory")
        # Without this, the copy would go through the host.
        for device, other in ((receiver, sender), (sender, receiver)):
            device.enter()
            try:
                cuda.call("cuCtxEnablePeerAccess", other.context, 0)
            except CudaError as error:
                if error.code == TOO_MANY_PEERS:
                    return Outcome(Trouble.UNSUPPORTED, "the GPU can have no more peers")
                if error.code != PEER_ALREADY_ENABLED:
                    raise
        copy = partial(cuda.call, "cuMemcpyPeer", destination, receiver.context, origin, sender.context, self._size)
        link = cuda.hint("cuDeviceGetP2PAttribute", _PERFORMANCE_RANK, sender.number, receiver.number)
        return self._test(copy, task, source, target, link)

    def _test(
        self,
        copy: Callable[[], None],
        task: Task,
        source: tuple[Device, int],
        target: tuple[Device, int],
        link: int = 0,
    ) -> Outcome:
        def trip() -> list[float]:
            noise = os.urandom(min(self._size, _NOISE_BYTES))
            for at in range(0, self._size, len(noise)):
                ctypes.memmove(self._sent + at, noise, min(len(noise), self._size - at))
            source[0].enter()
            self._upload(source[1])
            times = sample(source[0], copy, task.seconds)
            target[0].enter()
            self._download(target[1])
            if _memcmp(self._sent, self._received, self._size):
                raise TroubleError(Trouble.WRONG, "a copy arrived with wrong data")
            return times

        strikes = Strikes()
        rates = tuple(self._size / seconds / 1e9 for seconds in strikes.attempt(trip))
        return Outcome(summary=strikes.note, rates=rates, unit="GB/s", link=link)

    def _upload(self, address: int) -> None:
        self._device.cuda.call("cuMemcpyHtoD_v2", address, self._sent, self._size)

    def _download(self, address: int) -> None:
        self._device.cuda.call("cuMemcpyDtoH_v2", self._received, address, self._size)

"""Keeps one GPU modestly busy through the driver alone: `python -m real_gpu.spin PCI SECONDS`.

It prints one line, RUNNING or what went wrong, and works until the time is up or its standard input closes.
"""

import select
import signal
import sys
from collections.abc import Callable
from ctypes import CDLL, addressof, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

RUNNING = "running"
_LIBRARY = "libcuda.so.1"
_BLOCKS, _THREADS = 64, 128  # a small part of a data-centre GPU, so it draws far less than its limit
_ROUNDS = 1_000_000  # some milliseconds, far below a desktop's watchdog
_SLEEP_WHILE_WAITING = 4  # CU_CTX_SCHED_BLOCKING_SYNC


class CudaError(Exception):
    """A call to the driver failed."""


def _prepare(pci: str) -> Callable[[], None]:
    """Returns a function that runs the kernel once. The driver frees everything when the process ends."""
    cuda = CDLL(_LIBRARY)

    def call(name: str, *arguments: object) -> None:
        if code := getattr(cuda, name)(*arguments):
            text = c_char_p()
            cuda.cuGetErrorName(code, byref(text))
            raise CudaError(f"{name} gave {text.value.decode() if text.value else f'error {code}'}")

    device, context, module, kernel = c_int(), c_void_p(), c_void_p(), c_void_p()
    results, rounds = c_uint64(), c_uint(_ROUNDS)
    call("cuInit", 0)
    call("cuDeviceGetByPCIBusId", byref(device), pci.encode())
    call("cuCtxCreate_v2", byref(context), _SLEEP_WHILE_WAITING, device)
    call("cuModuleLoadData", byref(module), Path(__file__).with_suffix(".ptx").read_bytes())
    call("cuModuleGetFunction", byref(kernel), module, b"spin")
    call("cuMemAlloc_v2", byref(results), c_size_t(4 * _BLOCKS * _THREADS))

    def run() -> None:
        parameters = (c_void_p * 2)(addressof(results), addressof(rounds))
        call("cuLaunchKernel", kernel, _BLOCKS, 1, 1, _THREADS, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")

    return run


def main(pci: str, seconds: int) -> int:
    # With no handler, these end the process even while it waits in the driver.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.alarm(seconds)
    try:
        run = _prepare(pci)
        run()
        print(RUNNING, flush=True)
        while not select.select([sys.stdin], [], [], 0)[0]:
            run()
    except (CudaError, OSError, AttributeError) as error:
        print(error, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2])))

"""The fake libnvidia-ml, installed in the guest for its two GPUs."""

from pathlib import Path

from tests.guest.guest import Guest
from tests.guest.qemu import GPUS
from tests.lab.nvml import DEFAULT_STATE, FakeNvml

LIBRARY = "/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1"


class GuestNvml(FakeNvml):
    """Each change to the GPUs is copied to the guest. The library's record of calls stays there."""

    def __init__(self, guest: Guest, folder: Path) -> None:
        self._guest = guest
        super().__init__(folder, GPUS, hold="/dev/nvidiactl")
        guest.put(LIBRARY, self.library.read_bytes())

    def _write(self) -> None:
        self._guest.put(DEFAULT_STATE, self.text())

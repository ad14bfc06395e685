"""The sysfs attributes that every reading wants, kept open. Finding such a file costs several times reading it."""

import os
from contextlib import suppress

from .sysfs import ABSENT

_MOST = min(os.sysconf("SC_OPEN_MAX") // 4, 512)  # descriptors for each kind of device; other files are opened anew
_PAGE = 4096  # the most that an attribute holds


class OpenFiles:
    """The kernel writes an attribute anew for each read from its start. An open one holds no device or module back.

    Make one for the life of the process. A descriptor is taken out while it is read, so no other thread closes it.
    """

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}
        self._devices: list[tuple[str, int]] = []

    def devices_in(self, folder: str) -> list[tuple[str, int]]:
        """Each name with its inode. When they change, a path may lead to another device, so all files are closed."""
        with os.scandir(folder) as entries:
            devices = sorted((entry.name, entry.inode()) for entry in entries)
        if devices != self._devices:
            self._devices = devices
            with suppress(KeyError):
                while True:
                    os.close(self._descriptors.popitem()[1])
        return devices

    def read(self, path: str) -> str:
        """As `sysfs.read`."""
        descriptor = self._descriptors.pop(path, None)
        if descriptor is not None:
            try:
                # sysfs refuses the read of a file that is gone. Other filesystems would give its old text.
                data = os.pread(descriptor, _PAGE, 0) if os.fstat(descriptor).st_nlink else None
            except OSError:
                data = None
            if data is not None:
                self._keep(path, descriptor)
                return data.decode(errors="replace").strip()
            os.close(descriptor)
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.read(descriptor, _PAGE)
        except OSError as error:
            os.close(descriptor)
            error.filename = path
            raise
        self._keep(path, descriptor)
        return data.decode(errors="replace").strip()

    def read_or(self, path: str) -> str:
        """As `sysfs.read_or`."""
        try:
            return self.read(path)
        except ABSENT:
            return ""

    def peek(self, path: str) -> str:
        """As `sysfs.peek`."""
        try:
            return self.read(path)
        except OSError:
            return ""

    def _keep(self, path: str, descriptor: int) -> None:
        if len(self._descriptors) >= _MOST or self._descriptors.setdefault(path, descriptor) != descriptor:
            os.close(descriptor)

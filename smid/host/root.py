"""The host's files and commands, wherever its root is mounted."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..support.commands import CommandError, Finished, run_command

_COMMAND_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


class Root:
    """`/` on the host itself, a mount of it in a container, or a made-up tree."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __truediv__(self, name: str) -> Path:
        return self.path / name.lstrip("/")

    @cached_property
    def is_real(self) -> bool:
        """Whether `sys/` is the kernel's sysfs. Only then do udev and local endpoints describe this root."""
        with suppress(OSError):
            device = (self / "sys").stat().st_dev
            mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
            numbers = f"{os.major(device)}:{os.minor(device)}".encode()
            return any(mount.split()[2] == numbers and b" - sysfs " in mount for mount in mounts)
        return False

    def find(self, program: str) -> str | None:
        """The path of a host command, as seen from inside the root."""
        paths = [program] if program.startswith("/") else [f"{folder}/{program}" for folder in _COMMAND_FOLDERS]
        return next((path for path in paths if os.path.lexists(self / path)), None)

    def run(self, argv: Sequence[str], timeout: float, leash: Callable[[], bool] | None = None, **env: str) -> Finished:
        """Run one of the host's own commands, inside its root."""
        program = self.find(argv[0])
        if program is None:
            raise CommandError(f"{argv[0]} is not installed under {self.path}")
        env |= {"PATH": ":".join(_COMMAND_FOLDERS), "LC_ALL": "C"}
        if self.path.resolve() == Path("/"):
            return run_command([program, *argv[1:]], timeout, env=env, leash=leash)
        # Without this, systemctl notices the chroot, does nothing and reports success.
        env["SYSTEMD_IGNORE_CHROOT"] = "1"
        return run_command(["chroot", str(self.path), program, *argv[1:]], timeout, env=env, leash=leash)

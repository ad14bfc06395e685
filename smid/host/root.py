"""The host's files and commands, wherever its root is mounted."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

MAX_OUTPUT = 1 << 20
_COMMAND_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_INTERPRETER = re.compile(r"(?:ba|da|k|z)?sh|python[\d.]*|perl|ruby")
_POLL = 0.25


class CommandError(Exception):
    """A command is missing, could not start, ran out of time or wrote too much."""


@dataclass(frozen=True)
class Finished:
    status: int
    output: str  # standard output and standard error together


def run_command(
    argv: Sequence[str], timeout: float, *, env: Mapping[str, str] | None = None, limit: int = MAX_OUTPUT
) -> Finished:
    """Run a program, never through a shell. It ends by its deadline even if the program cannot be killed."""
    # A file, not a pipe: a child that the program leaves behind cannot keep smid waiting.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise CommandError(f"{argv[0]} could not start: {error}") from error
        left = timeout
        while process.returncode is None and left > 0 and output.tell() <= limit:
            with suppress(subprocess.TimeoutExpired):
                process.wait(min(left, _POLL))
            left -= _POLL
        if unfinished := process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        if output.tell() > limit:
            raise CommandError(f"{argv[0]} wrote more than {limit:,} bytes")
        if unfinished:
            raise CommandError(f"{argv[0]} did not finish in {timeout:g}s")
        output.seek(0)
        return Finished(process.returncode, output.read(limit).decode(errors="replace"))


def missing_file(argv: Sequence[str]) -> str | None:
    """The program that is not there, or the script that an interpreter is to run. Its complaint would exit 2."""
    if not shutil.which(argv[0]):
        return argv[0]
    script = argv[1] if len(argv) > 1 and _INTERPRETER.fullmatch(Path(argv[0]).name) else ""
    return script if script.startswith("/") and not os.access(script, os.R_OK) else None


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

    def run(self, argv: Sequence[str], timeout: float) -> Finished:
        """Run one of the host's own commands, inside its root."""
        program = self.find(argv[0])
        if program is None:
            raise CommandError(f"{argv[0]} is not installed under {self.path}")
        env = {"PATH": ":".join(_COMMAND_FOLDERS), "LC_ALL": "C"}
        if self.path.resolve() == Path("/"):
            return run_command([program, *argv[1:]], timeout, env=env)
        # Without this, systemctl notices the chroot, does nothing and reports success.
        env["SYSTEMD_IGNORE_CHROOT"] = "1"
        return run_command(["chroot", str(self.path), program, *argv[1:]], timeout, env=env)

"""Reads proc/ for processes. Not with psutil, whose scan of them all takes six times as long."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .. import sysfs
from ..root import Root

NAME_LENGTH = 15  # the kernel keeps no more of a process's name

# From 26.05, a job's cgroup has no number but a SLUID: `s`, and 13 digits of Crockford's base 32.
_JOB = re.compile(r"slurmstepd\.scope/(s[0-9A-Z]{13})(?=/|$)|/job_(\d+)", re.MULTILINE)
_STATUS = re.compile(r"^(State|PPid|Uid|CapEff):\s*(\w+)", re.MULTILINE)


class ProcessStatus(NamedTuple):
    """None stands for what the file does not say, as when the process has ended."""

    dead: bool
    parent: int | None
    uid: int | None
    capabilities: int | None


class Proc:
    def __init__(self, root: Root) -> None:
        self.path = str(root / "proc")

    def pids(self) -> list[int]:
        return sysfs.numbered(self.path) if sysfs.exists(self.path) else []

    def exists(self, pid: int) -> bool:
        return sysfs.exists(f"{self.path}/{pid}")

    def own_pid(self) -> int | None:
        """This process as the host numbers it. In a container, that is not what getpid() says."""
        name = sysfs.link_name(f"{self.path}/self") or ""
        return int(name) if name.isdecimal() else None

    def text(self, pid: int | str, file: str) -> str:
        """A file such as comm or cgroup. Empty if it cannot be read."""
        return sysfs.peek(f"{self.path}/{pid}/{file}")

    def status(self, pid: int) -> ProcessStatus:
        fields = dict(_STATUS.findall(self.text(pid, "status")))
        numbers = (("PPid", 10), ("Uid", 10), ("CapEff", 16))
        parent, uid, capabilities = (int(fields[name], base) if name in fields else None for name, base in numbers)
        return ProcessStatus(fields.get("State") in ("Z", "X"), parent, uid, capabilities)

    def open_files(self, pid: int) -> Iterator[str]:
        """Raises `OSError` if the process has ended, or smid may not look."""
        folder = f"{self.path}/{pid}/fd"
        for descriptor in sysfs.listing(folder):
            with suppress(FileNotFoundError):
                yield os.readlink(f"{folder}/{descriptor}")  # noqa: PTH115 - a Path costs more than the call

    def maps(self, pid: int) -> str:
        """Its mappings, however many. This blocks on a process that is hung in the driver."""
        with suppress(OSError):
            return Path(f"{self.path}/{pid}/maps").read_text(errors="replace")
        return ""


def device_pattern(names: str) -> re.Pattern[str]:
    """Finds those files under dev/ in a process's open files or mappings."""
    return re.compile(rf"/dev/({names})(?: \(deleted\))?$", re.MULTILINE)


def job_in(cgroup: str) -> str | None:
    """The number or the SLUID of the Slurm job that a cgroup's path names."""
    found = _JOB.search(cgroup)
    return found[1] or found[2] if found else None


def owner_of(cgroup: str) -> str:
    if pod := re.search(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]+){4})", cgroup):
        return f"pod {pod[1].replace('_', '-')}"
    if job := job_in(cgroup):
        return f"job {job}"
    units = re.findall(r"[^/\n]+\.(?:service|scope)", cgroup)
    return f"unit {units[-1]}" if units else ""

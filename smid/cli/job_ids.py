"""A job as a person names it."""

import re
from contextlib import suppress

from ..model.event_filter import JobName
from ..support.commands import CommandError, run_command

_PART = re.compile(r"(?:job[ /])?(\d{1,10}[_+]\d{1,10})(?:\.\w+)?", re.IGNORECASE)
_TIMEOUT = 20


def job_named(typed: str) -> JobName:
    """An array's task, 4711_3, and a heterogeneous job's part, 4711+1, run under ids that only Slurm knows."""
    if part := _PART.fullmatch(typed.strip()):
        with suppress(CommandError):  # `parse` then says how to find it
            told = run_command(["sacct", "-XnP", "--format=JobID,JobIDRaw", f"--jobs={part[1]}"], _TIMEOUT)
            if row := re.search(rf"^{re.escape(part[1])}\|(\d+)$", told.output, re.MULTILINE):
                return JobName(part[1], JobName.parse(row[1]).patterns)
    return JobName.parse(typed)

"""Saves the output of nvidia-bug-report.sh before a remedy destroys the evidence. Nothing here stops the remedy."""

import gzip
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

from smid.host.processes.holders import gpu_users
from smid.model.text import listed, printable, span
from smid.repair.driver import BUG_REPORT, DRIVER_ROOT, driver_program
from smid.repair.remediation import Job, Stop, Wait
from smid.support.commands import CommandError

TIME_LIMIT = 120  # seconds. The kernel's and the driver's logs come well before the slow dumps of the adapters.
_LARGEST = 64 << 20
_MOST_FILES, _MOST_BYTES = 10, 256 << 20
_SPARE = 256 << 20  # of the disk, which the store needs more
_FRESH = 3600  # seconds for which an incident's report serves its next remedies too


def after_bug_report(remedy: Callable[[Job], str]) -> Callable[[Job], str]:
    """The remedy, with the report before it. However it ends, it says where the report is."""

    def run(job: Job) -> str:
        if (script := driver_program(job, BUG_REPORT)) is None:
            return remedy(job)
        before = _unscheduled_users(job)
        try:
            saved = _save(job, script)
        except OSError as error:
            saved = f"no bug report was saved: {error.strerror or error}"
        try:
            job.sleep()
            if newcomers := _unscheduled_users(job) - before:
                raise Wait(f"the GPUs are in use by {listed(sorted(newcomers))}")
            return f"{remedy(job)}; {saved}"
        except Stop as stop:
            raise type(stop)(f"{str(stop).rstrip('.')}; {saved}") from stop

    return run


def _unscheduled_users(job: Job) -> set[str]:
    """With no scheduler, nothing keeps work away while the script runs."""
    return set() if job.settings.kubernetes or job.settings.slurm else set(map(str, gpu_users(job.root)))


def _save(job: Job, script: tuple[str, ...]) -> str:
    folder, incident = job.settings.state_dir / "bug-reports", job.target.incident
    folder.mkdir(parents=True, exist_ok=True)
    for earlier in folder.glob(f"{incident}-*.log.gz") if incident else ():
        if 0 <= time.time() - earlier.stat().st_mtime < _FRESH:
            return f"the bug report is in {earlier}"
    file = folder / f"{incident or 'by-hand'}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.log.gz"
    # The script runs inside the host's root, or the driver container's, from where state_dir may not be seen.
    top = job.root / (DRIVER_ROOT if DRIVER_ROOT in script else "")
    with tempfile.TemporaryDirectory(prefix="smid-", dir=top / "tmp", ignore_cleanup_errors=True) as scratch:
        trouble = _run(job, script, Path(scratch), f"/tmp/{Path(scratch).name}")
        # It adds .gz only where it finds gzip.
        written = next((each for each in Path(scratch).glob("report.log*") if each.stat().st_size), None)
        if written is None:
            return f"no bug report was saved: {trouble or f'{BUG_REPORT} wrote none'}"
        _keep(written, file)
    return f"the bug report is in {file}" + (f", and is incomplete: {trouble}" if trouble else "")


def _run(job: Job, script: tuple[str, ...], scratch: Path, inside: str) -> str:
    """Returns what went wrong, if anything."""
    began = time.monotonic()

    def leash() -> bool:
        return not job.cancel.is_set() and _size(scratch) <= _LARGEST

    # Without --safe-mode it asks the broken GPU itself, which can hang the host, and walks the whole InfiniBand fabric.
    argv = (*script, "--safe-mode", "--output-file", f"{inside}/report.log")
    try:
        done = job.root.run(argv, TIME_LIMIT, leash, TMPDIR=inside)
    except CommandError as error:
        if _size(scratch) > _LARGEST:
            return f"{BUG_REPORT} wrote more than {_LARGEST >> 20} MiB"
        late = time.monotonic() - began >= TIME_LIMIT
        return f"{BUG_REPORT} did not finish in {span(TIME_LIMIT)}" if late else str(error)
    last_line = printable(done.output.strip().rpartition("\n")[2], 120)
    return f"{BUG_REPORT} ended with status {done.status}: {last_line}".removesuffix(": ") if done.status else ""


def _size(folder: Path) -> int:
    size = 0
    for file in folder.iterdir():
        with suppress(FileNotFoundError):
            size += file.lstat().st_size
    return size


def _keep(written: Path, file: Path) -> None:
    """For root's eyes only: it has logs, serial numbers and users' command lines."""
    size = min(written.stat().st_size, _LARGEST)
    _make_room(file.parent, size)
    if shutil.disk_usage(file.parent).free < size + _SPARE:
        raise OSError(f"the disk of {file.parent} is nearly full")
    os.truncate(written, size)
    try:
        file.touch(0o600)
        with written.open("rb") as source, file.open("wb") as out:
            with nullcontext(out) if written.suffix == ".gz" else gzip.GzipFile(fileobj=out, mode="wb") as packed:
                shutil.copyfileobj(source, packed)
            out.flush()
            os.fsync(out.fileno())  # the reboot that follows may have to be ended by the power switch
    except OSError:
        file.unlink(missing_ok=True)
        raise


def _make_room(folder: Path, size: int) -> None:
    """The oldest go."""
    newest_first = sorted(folder.glob("*.log.gz"), key=lambda each: -each.stat().st_mtime)
    for count, file in enumerate(newest_first, 2):
        size += file.stat().st_size
        if count > _MOST_FILES or size > _MOST_BYTES:
            file.unlink()

"""Folders that are built once for each set of inputs, and the commands that build them."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from tests.lab import install

CACHE = install.CACHE / "guest"


def cached(name: str, inputs: list[str | Path], build: Callable[[Path], None]) -> Path:
    """The folder that `build` filled for these inputs. A path counts by its content, a folder by its files."""
    folder = CACHE / f"{name}-{_digest(inputs)}"
    CACHE.mkdir(mode=0o700, parents=True, exist_ok=True)  # private: Debian's tree holds setuid programs
    if any(path.lstat().st_uid != 0 for path in (CACHE, CACHE.parent)):
        install.unavailable(f"{CACHE} belongs to another user; set SMID_LAB")
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = CACHE / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
    return folder


def call(*argv: str | Path) -> None:
    done = subprocess.run(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        umask=0o022,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, argv))} exited with {done.returncode}:\n{done.stdout[-4000:]}")


def chroot(root: Path, *argv: str) -> None:
    call("env", "-i", "PATH=/usr/sbin:/usr/bin", "chroot", root, *argv)


def make_disk(tree: Path, disk: Path, size: str) -> None:
    mke2fs = install.need_debian("mke2fs", ["e2fsprogs"])
    call(mke2fs, "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", tree, disk, size)


def _digest(inputs: list[str | Path]) -> str:
    parts = []
    for item in inputs:
        if isinstance(item, str):
            parts.append(item)
        else:
            files = [item] if item.is_file() else sorted(filter(Path.is_file, item.rglob("*")))
            parts += [(os.path.relpath(file, item), file.read_bytes()) for file in files]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

"""The disk that the guest mounts at /opt: the checkout's wheel, installed by pip in a venv of the guest's Python.

That Python runs here under chroot, at full speed. The dependencies are cached, so a change to smid costs seconds.
"""

import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.guest.cache import CACHE, cached, call, chroot, make_disk
from tests.guest.debian import debian

CHECKOUT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip"]


def build_product_disk(disk: Path) -> None:
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    runtime, build = project["project"]["dependencies"], project["build-system"]["requires"]
    source = debian()
    inputs = [source.name, Path(__file__), *runtime, *build]
    venv = cached("venv", inputs, lambda folder: _build_venv(source, runtime, build, folder))
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:  # hard links need the same file system
        root, checkout = Path(scratch, "root"), Path(scratch, "checkout")
        call("cp", "-al", venv / "root", root)
        _copy_checkout(checkout)
        call(*PIP, "wheel", "--no-deps", "--no-index", "--find-links", venv / "wheels", "-w", root / "tmp", checkout)
        [wheel] = (root / "tmp").glob("*.whl")
        _install(root, f"/tmp/{wheel.name}")
        make_disk(root / "opt", disk, "1G")


def _build_venv(source: Path, runtime: list[str], build: list[str], folder: Path) -> None:
    root, wheels = folder / "root", folder / "wheels"
    call(*PIP, "download", "--python-version=3.11", "--only-binary=:all:", "--dest", wheels, *runtime, *build)
    call("cp", "-al", source / "root", root)
    call("cp", "-al", wheels, root / "wheels")
    chroot(root, "/usr/bin/python3", "-m", "venv", "/opt/smid")
    _install(root, "--find-links=/wheels", *runtime)


def _install(root: Path, *arguments: str) -> None:
    chroot(root, "/opt/smid/bin/pip", "install", "--no-index", "--no-cache-dir", *arguments)


def _copy_checkout(target: Path) -> None:
    """Leaves out what git ignores: a stale build/ or egg-info would put files in the wheel that a user's lacks."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0"):
        if (CHECKOUT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, target / name)

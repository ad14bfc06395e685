"""The disk that the guest mounts at /opt. It holds the checkout's deb, and release 0.1.0 as its manual installed it.

The guest's Python makes that venv here under chroot, at full speed.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.guest.cache import CACHE, cached, call, chroot, make_disk
from tests.guest.debian import debian
from tests.lab.packages import CHECKOUT, FIRST_RELEASE, need_package

DEB = "/opt/lab/smid.deb"
OLD_VENV = "/opt/lab/venv"  # made for /opt/smid


def build_product_disk(disk: Path) -> None:
    source = debian()
    old = cached("released", [source.name, Path(__file__)], lambda folder: _build_old_venv(source, folder))
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:  # hard links need the same file system
        Path(scratch, "opt/lab").mkdir(parents=True)
        call("cp", "-al", old / "venv", scratch + OLD_VENV)
        shutil.copy(need_package("deb"), scratch + DEB)
        make_disk(Path(scratch, "opt"), disk, "1G")


def _build_old_venv(source: Path, folder: Path) -> None:
    root, release, pip = folder / "root", folder / "release.tar", [sys.executable, "-m", "pip"]
    call("cp", "-al", source / "root", root)
    call("git", "-C", CHECKOUT, "archive", "--output", release, FIRST_RELEASE)
    call(*pip, "wheel", "--no-deps", "--wheel-dir", root / "wheels", release)
    [wheel] = (root / "wheels").iterdir()
    call(*pip, "download", "--python-version=3.11", "--only-binary=:all:", "--dest", root / "wheels", wheel)
    chroot(root, "/usr/bin/python3", "-m", "venv", "/opt/smid")
    chroot(root, "/opt/smid/bin/pip", "install", "--no-index", "--no-cache-dir", "--find-links=/wheels", "smid")
    (root / "opt/smid").rename(folder / "venv")
    shutil.rmtree(root)

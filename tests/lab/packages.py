"""The checkout's deb, rpm and tar file, built once for every test. `python -m tests.lab.packages` does it up front."""

import fcntl
import hashlib
import shutil
import subprocess
from pathlib import Path

from tests.lab.install import enter, need_debian, unavailable

CHECKOUT = Path(__file__).parents[2]
FOLDER = CHECKOUT / "build/packages"  # not dist/, which is the user's
FIRST_RELEASE = "2c23ea4"  # the commit of 0.1.0


def sources() -> list[Path]:
    """The files that a build starts from, relative to the checkout."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ".", ":!tests"]
    names = subprocess.check_output(listing, cwd=CHECKOUT, text=True).split("\0")
    return sorted(Path(name) for name in names if (CHECKOUT / name).is_file())


def need_package(kind: str) -> Path:
    """The file that ends in "deb", "rpm" or "tar.gz". All are built again after any change outside tests/."""
    enter()
    if not shutil.which("micromamba"):
        unavailable("building the packages takes micromamba")
    need_debian("rpmbuild")
    need_debian("readelf")
    wanted = hashlib.sha256(repr([(name, (CHECKOUT / name).read_bytes()) for name in sources()]).encode()).hexdigest()
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp = FOLDER / "built"
        if not (stamp.exists() and stamp.read_text() == wanted):
            done = subprocess.run([CHECKOUT / "packaging/build", FOLDER], capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr[-4000:]
            stamp.write_text(wanted)
    [package] = FOLDER.glob(f"smid*.{kind}")
    return package


if __name__ == "__main__":
    need_package("deb")

"""Installs the lab's programs on first use. `python -m tests.lab.install` installs them all up front."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = os.geteuid() == 0
# Under root the search engine runs as `nobody`, who cannot enter root's home.
CACHE = (
    Path(os.environ.get("SMID_LAB") or ("/var/tmp/smid-lab" if ROOT else "~/.cache/smid-lab")).expanduser().absolute()
)

CONDA = {
    "kubernetes": ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "openssl"],
    "buildah": ["buildah"],
    "cuda-compat": ["cuda-compat"],
    "helm": ["kubernetes-helm"],
    "opensearch": ["opensearch=3.5"],
}
SLURM = ["slurmctld", "slurmd", "slurm-client", "munge", "libnss-wrapper"]
DEBIAN = {
    "promtool": ["prometheus"],
    "gcc": ["gcc", "libc6-dev"],
    "umockdev-wrapper": ["umockdev"],
    "clush": ["clustershell"],
    "rpmbuild": ["rpm"],
    "readelf": ["binutils"],
    "man": ["man-db"],
    **{name: [name] for name in ("chromium", "faketime", "openssl", "prometheus-alertmanager", "tmux")},
    **dict.fromkeys(["slurmctld", "slurmd", "scontrol", "munged", "libnss_wrapper.so"], SLURM),
    **{name: ["ibsim-utils", "infiniband-diags"] for name in ("ibsim", "ibnetdiscover")},
}

closed = False  # by pytest's --no-lab


class InstallError(Exception):
    pass


def unavailable(reason: str) -> NoReturn:
    """Skips the test, except in CI, where a skip would pass for a test that ran."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def enter() -> None:
    """Keeps `make test-fast` from installing or starting anything for a test that lacks the mark `lab`."""
    if closed:
        pytest.skip("needs the lab")


def need_conda(name: str) -> Path:
    """The prefix that holds CONDA[name], installed if need be."""
    enter()
    prefix, packages = CACHE / name, CONDA[name]
    stamp = prefix / ".installed"  # written last, so an interrupted or outdated install is redone
    wanted = " ".join(packages)
    try:
        with _locked(name):
            if not (stamp.exists() and stamp.read_text() == wanted):
                _conda_create(prefix, packages)
                stamp.write_text(wanted)
    except (InstallError, OSError) as error:
        unavailable(f"no {name} ({error}): with micromamba on PATH, run `python -m tests.lab.install`")
    return prefix


def need_debian(program: str, packages: Sequence[str] = ()) -> Path:
    """The path of `program` (or of a lib*.so), installed if need be from `packages` (by default DEBIAN[program])."""
    enter()
    if found := _which(program):
        return found
    packages = packages or DEBIAN[program]
    try:
        with _locked("apt"):
            if not _which(program):
                _apt_install(packages)
        if found := _which(program):
            return found
        raise InstallError("the packages do not provide it")
    except (InstallError, OSError) as error:
        unavailable(f"no {program} ({error}): run `sudo apt-get install {' '.join(packages)}`")


def _which(program: str) -> Path | None:
    if program.endswith(".so"):
        return next(Path("/usr/lib").glob(f"*-linux-*/{program}"), None)
    found = shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
    return Path(found) if found else None


@contextmanager
def _locked(name: str) -> Iterator[None]:
    CACHE.mkdir(mode=0o755, parents=True, exist_ok=True)
    # Anyone may create a folder in /var/tmp, and programs are run from this one.
    if CACHE.lstat().st_uid not in (0, os.geteuid()):
        raise InstallError(f"{CACHE} belongs to another user; set SMID_LAB")
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _run(*argv: str | Path) -> None:
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(
        argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, umask=0o022
    )
    if done.returncode:
        last = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2].strip()
        raise InstallError(f"{argv[0]} exited with {done.returncode}: {last}")


def _conda_create(prefix: Path, packages: Sequence[str]) -> None:
    tool = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if tool is None:
        raise InstallError("found no micromamba, mamba or conda")
    shutil.rmtree(prefix, ignore_errors=True)
    _run(tool, "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", "conda-forge", *packages)


def _apt_install(packages: Sequence[str]) -> None:
    if not ROOT or not shutil.which("apt-get"):
        raise InstallError("installing it takes apt-get and root")
    install = ["apt-get", "install", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=240", *packages]
    with _no_services():
        try:
            _run(*install)
        except InstallError:  # a new machine has no package lists, an old one has stale ones
            _run("apt-get", "update")
            _run(*install)


@contextmanager
def _no_services() -> Iterator[None]:
    """Debian starts a server on installing it and again at each boot, on every interface. Prevents both."""
    policy, units, forbidden = Path("/usr/sbin/policy-rc.d"), Path("/etc/systemd/system"), 101
    ours = not policy.exists()
    if ours:
        policy.write_text(f"#!/bin/sh\nexit {forbidden}\n")
        policy.chmod(0o755)
    elif subprocess.run([policy, "smid-lab", "start"], capture_output=True, check=False).returncode != forbidden:
        raise InstallError(f"{policy} lets packages start services")
    enabled = set(units.glob("*.wants/*"))
    try:
        yield
    finally:
        if ours:
            policy.unlink()
        for link in set(units.glob("*.wants/*")) - enabled:
            link.unlink()


def _install_together() -> None:
    """One run of apt is quicker than ten. If it fails, `need_debian` says what is missing."""
    with suppress(InstallError, OSError), _locked("apt"):
        if packages := {package for program in DEBIAN if not _which(program) for package in DEBIAN[program]}:
            _apt_install(sorted(packages))


def main() -> int:
    """Prints what could not be installed. Only in CI is that an error: elsewhere its tests are skipped."""
    from tests.lab.nvml import need_header  # which imports this module
    from tests.lab.ptx import WHEELS, need_tool

    needs = [*(partial(need_conda, name) for name in CONDA), _install_together]
    needs += [*(partial(need_debian, name) for name in DEBIAN), need_header]
    missing = False
    needs += [partial(need_tool, name) for name in WHEELS]
    for need in needs:
        try:
            need()
        except (pytest.skip.Exception, pytest.fail.Exception) as outcome:
            missing = True
            print(outcome.msg, file=sys.stderr)
    return 1 if missing and os.environ.get("CI") else 0


if __name__ == "__main__":
    sys.exit(main())

"""Debian's packages as a plain tree, from this machine's apt sources."""

import os
import platform
from pathlib import Path

from tests.guest.cache import cached, call
from tests.lab.install import need_debian, unavailable

PACKAGES = [
    "busybox-static",
    "dbus",
    "ibverbs-providers",
    "ibverbs-utils",
    "iproute2",
    "kmod",
    "pciutils",
    "procps",
    "python3",
    "python3-venv",
    "systemd",
    "systemd-sysv",
    "udev",
]

# Unpacked beside the tree and never installed: that would bring in a compiler and an initramfs generator.
UNPACK_KERNEL = """
set -e
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
cd "$1/../kernel"
version=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: linux-image-//p')
apt-get download "linux-image-$version" "linux-headers-$version" "linux-headers-${version%-amd64}-common" \
    "linux-kbuild-${version%.*}"
for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
"""


def debian() -> Path:
    """A folder with the installed system in root/, and the kernel and its headers in kernel/."""
    if os.geteuid() != 0 or platform.machine() != "x86_64":
        unavailable("building the guest takes root on x86-64")
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != "bookworm":
        unavailable("building the guest takes Debian 12, whose apt sources and compiler it uses")
    return cached("debian", [Path(__file__)], _bootstrap)


def _bootstrap(folder: Path) -> None:
    (folder / "kernel").mkdir()
    call(
        need_debian("mmdebstrap", ["mmdebstrap"]),
        "--mode=root",
        "--variant=apt",
        "--skip=chroot/mount",  # so an interrupted build leaves nothing of this machine mounted in the cache
        f"--include={','.join(PACKAGES)}",
        "--dpkgopt=force-unsafe-io",
        "--setup-hook=sync-in /etc/apt /etc/apt",
        f"--customize-hook={UNPACK_KERNEL}",
        '--customize-hook=rm -rf "$1"/etc/apt/auth.conf* "$1"/etc/resolv.conf',
        "bookworm",
        folder / "root",
        "",  # no mirror: the copied sources name it
    )

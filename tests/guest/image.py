"""The guest's kernel, initramfs and root disk: Debian's tree plus the stand-ins and the agent."""

import shutil
from pathlib import Path

from tests.guest.cache import cached, call, chroot, make_disk
from tests.guest.debian import debian
from tests.lab.install import need_debian

HERE = Path(__file__).parent
AGENT = [HERE / "agent.py", HERE / "wire.py"]


def base_image() -> Path:
    """A folder with vmlinuz, initrd and root.img."""
    source = debian()
    inputs = [source.name, Path(__file__), HERE / "configure.sh", HERE / "files", HERE / "modules", *AGENT]
    return cached("image", inputs, lambda folder: _build(source, folder))


def _build(source: Path, folder: Path) -> None:
    kernel, root = source / "kernel", folder / "root"
    [modules] = (kernel / "lib/modules").iterdir()
    version = modules.name
    call("cp", "-a", source / "root", root)
    call("mkdir", "-p", root / "usr/lib/modules", root / "usr/local/lib/lab")
    call("cp", "-al", modules, root / "usr/lib/modules")
    call("cp", "-r", f"{HERE}/files/.", root)
    call("cp", *AGENT, root / "usr/local/lib/lab")
    call("cp", HERE / "configure.sh", root / "tmp")
    _build_modules(kernel, version, root / "usr/lib/modules" / version / "updates")
    chroot(root, "/bin/sh", "/tmp/configure.sh", version)
    (root / "initrd").rename(folder / "initrd")
    shutil.copy(kernel / f"boot/vmlinuz-{version}", folder / "vmlinuz")
    make_disk(root, folder / "root.img", "2G")
    shutil.rmtree(root)


def _build_modules(kernel: Path, version: str, target: Path) -> None:
    need_debian("gcc-12", ["gcc-12"])
    need_debian("libelf.so", ["libelf-dev"])  # for the kernel's objtool
    make = need_debian("make", ["make"])
    headers = kernel / f"usr/src/linux-headers-{version}"
    # The Makefile in `headers` only includes this one, by the path where it would be installed.
    makefile = headers.with_name(headers.name.replace("-amd64", "-common")) / "Makefile"
    shutil.copytree(HERE / "modules", target)
    call(make, "-j2", "-C", headers, "-f", makefile, f"M={target}", "modules")
    for file in target.iterdir():
        if file.suffix != ".ko":
            file.unlink()

"""Space on the filesystems that the node needs, whether they are mounted, and whether one has turned read-only."""

import os
import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from ..model.reading import UNSUPPORTED, Reading, Unsupported
from ..model.snapshot import Disk, DiskSpace, Folder
from . import sysfs
from .root import Root
from .sysfs import reading

_WRITABLE = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs"}
_IMAGES = {"squashfs", "erofs", "iso9660"}
_GAVE_UP = {"emergency_ro", "shutdown"}  # how newer kernels mark an ext4 that met an error
_ESCAPE = re.compile(r"\\([0-7]{3})")


class Access(Enum):
    NORMAL = auto()
    IMMUTABLE = auto()
    WENT_READ_ONLY = auto()


class Mount(NamedTuple):
    point: str  # with no slash at its end
    kind: str
    writable: bool
    options: set[str]  # the superblock's


def read_disks(root: Root, paths: Iterable[str]) -> Reading[tuple[Disk, ...]]:
    if not root.is_real:
        return UNSUPPORTED
    # Init's view, because smid's own may be a sandbox in which everything is read-only.
    mountinfo = sysfs.peek(f"{root.path}/proc/1/mountinfo")
    devices: set[int] = set()
    spaces = {path: _space(root, path, mountinfo, devices) for path in dict.fromkeys(paths)}
    return tuple(Disk(id=path, space=space) for path, space in spaces.items() if not isinstance(space, Unsupported))


@reading
def _space(root: Root, path: str, mountinfo: str, devices: set[int]) -> Reading[DiskSpace]:
    path = sysfs.resolve(root, path)
    device = (root / path).stat().st_dev
    if device in devices:
        return UNSUPPORTED
    devices.add(device)
    usage, access = os.statvfs(root / path), access_of(mountinfo, path)
    if access is Access.IMMUTABLE or not usage.f_blocks:  # an image is always full
        return UNSUPPORTED
    return DiskSpace(
        total=usage.f_blocks * usage.f_frsize,
        free=usage.f_bavail * usage.f_frsize,
        inodes=usage.f_files,
        free_inodes=usage.f_favail,
        read_only=access is Access.WENT_READ_ONLY,
    )


def access_of(mountinfo: str, path: str) -> Access:
    """The state of the filesystem that holds `path`.

    A filesystem that meets an error marks its superblock read-only and leaves its mounts as they were.
    Whoever wants one read-only marks the mount.
    """
    depth, access = -1, Access.NORMAL
    for mount in mounts_of(mountinfo):
        if len(mount.point) >= depth and f"{path}/".startswith(f"{mount.point}/"):  # a later one covers an earlier
            depth, access = len(mount.point), _access(mount.kind, mount.writable, mount.options)
    return access


def mounts_of(mountinfo: str) -> Iterator[Mount]:
    for line in mountinfo.splitlines():
        mount, _, superblock = line.partition(" - ")
        if len(fields := mount.split(" ")) >= 6:
            point = _ESCAPE.sub(lambda match: chr(int(match[1], 8)), fields[4]).rstrip("/")
            options = set(superblock.rpartition(" ")[2].split(","))
            yield Mount(point, superblock.partition(" ")[0], "rw" in fields[5].split(","), options)


def _access(kind: str, mounted_writable: bool, options: set[str]) -> Access:
    if kind in _WRITABLE and (options & _GAVE_UP or (mounted_writable and "ro" in options)):
        return Access.WENT_READ_ONLY
    return Access.IMMUTABLE if kind in _IMAGES or "ro" in options else Access.NORMAL


@reading
def read_folder(root: Root, path: str) -> Reading[Folder]:
    """Whether a folder is a mount, and its free space. It hangs as long as the filesystem does."""
    import psutil  # only here, since it costs memory and only `[expect]` asks for this

    # Init's view, where smid may look: its own sandbox has another /tmp, and mounts of its own.
    init = root / "proc/1/root"
    view = Root(init) if os.access(init, os.X_OK) else root
    path = sysfs.resolve(view, path)
    try:
        free = psutil.disk_usage(str(view / path)).free  # first, since it wakes an automounter
    except sysfs.ABSENT:
        return Folder(mounted=False)
    mounts = mounts_of(sysfs.read(f"{root.path}/proc/1/mountinfo"))
    return Folder(
        mounted=any(mount.point == path.rstrip("/") and mount.kind != "autofs" for mount in mounts), free=free
    )

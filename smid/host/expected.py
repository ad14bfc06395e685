"""The readings that only `[expect]` asks for. psutil is imported when it does, since it costs memory."""

import os

from ..model.reading import Reading
from ..model.snapshot import Capacity, Folder
from . import sysfs
from .disks import mounts_of
from .root import Root


@sysfs.reading
def read_capacity() -> Reading[Capacity]:
    import psutil

    return Capacity(cpus=psutil.cpu_count() or 0, memory=psutil.virtual_memory().total)


@sysfs.reading
def read_folder(root: Root, path: str) -> Reading[Folder]:
    """It hangs as long as the filesystem does."""
    import psutil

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

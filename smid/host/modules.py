"""The NVIDIA and RDMA kernel modules that are loaded, and the modules that use them."""

from collections.abc import Iterator

from ..model.reading import Reading
from ..model.snapshot import Module
from . import sysfs
from .root import Root
from .sysfs import reading

_OUT_OF_TREE = ("nvidia", "nv_peer_mem", "gdrdrv")
_IN_TREE = ("mlx", "ib_", "rdma_")
WATCHED = _OUT_OF_TREE + _IN_TREE  # beginnings of names


@reading
def read_modules(root: Root) -> Reading[tuple[Module, ...]]:
    folder = f"{root.path}/sys/module"
    try:
        table = sysfs.read(f"{root.path}/proc/modules")
    except sysfs.ABSENT:
        modules = {module.name: module for module in _from_folders(folder)}
    else:
        modules = {module.name: module for module in (*_built_in(folder, table), *_from_table(table))}
    wanted: set[str] = set()
    left = [name for name in modules if name.startswith(WATCHED)]
    while left:
        if (name := left.pop()) in modules and name not in wanted:
            wanted.add(name)
            left += modules[name].used_by
    return tuple(modules[name] for name in sorted(wanted))


def _from_table(table: str) -> Iterator[Module]:
    for line in table.splitlines():
        fields = line.split()
        if len(fields) < 5:
            raise ValueError(f"proc/modules has a line that is not a module's: {line}")
        name, _, references, users, state = fields[:5]
        if state == "Live":
            used_by = tuple(user for user in users.split(",") if user not in ("", "-", "[permanent]"))
            yield Module(name=name, references=_count(references), used_by=used_by)


def _built_in(folder: str, table: str) -> Iterator[Module]:
    """The modules in the kernel's image: each has a folder, but was never loaded."""
    listed = {line.partition(" ")[0] for line in table.splitlines()}
    for name in sysfs.names(folder):
        if name.startswith(_IN_TREE) and name not in listed and not sysfs.exists(f"{folder}/{name}/initstate"):
            yield Module(name=name)


def _from_folders(folder: str) -> Iterator[Module]:
    for name in sysfs.listing(folder):
        if sysfs.peek(f"{folder}/{name}/initstate") in ("", "live"):
            references = _count(sysfs.peek(f"{folder}/{name}/refcnt"))
            yield Module(name=name, references=references, used_by=tuple(sysfs.names(f"{folder}/{name}/holders")))


def _count(text: str) -> int:
    """A module's references. A kernel that cannot unload modules counts none."""
    return int(text) if text.isdecimal() else 0

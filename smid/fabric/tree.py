"""The switch tree, in the shape that `smid fabric --json` prints."""

import hashlib
import re

import msgspec

HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")  # nothing that Slurm, YAML or a terminal would obey


class TreeHost(msgspec.Struct, frozen=True):
    name: str
    leaf: str | None = None
    spine: str | None = None
    nvlink_domain: str | None = None


class Leaf(msgspec.Struct, frozen=True):
    """The switches that serve one set of hosts: one for each rail."""

    name: str
    switches: list[str]
    hosts: list[str]


class Spine(msgspec.Struct, frozen=True):
    """The switches that join leaves (tier 2), or that join lower spines (tier 3 and up)."""

    name: str
    tier: int
    switches: list[str]
    children: list[str]


class Unmatched(msgspec.Struct, frozen=True):
    """An adapter whose host is not known."""

    guid: str
    description: str
    cables: list[str]  # switch[port]
    reason: str


class Miscabled(msgspec.Struct, frozen=True):
    host: str
    leaf: str
    detail: str


class SwitchTree(msgspec.Struct, frozen=True):
    nodes: list[TreeHost]
    leaves: list[Leaf]
    spines: list[Spine]  # children before their parents
    unmatched: list[Unmatched] = []
    miscabled: list[Miscabled] = []

    def roots(self) -> list[str]:
        children = {child for spine in self.spines for child in spine.children}
        names = [leaf.name for leaf in self.leaves] + [spine.name for spine in self.spines]
        return [name for name in names if name not in children]


class Names:
    """Hands out distinct names that are valid as a label value, an object's name and a Slurm switch alike."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, text: str) -> str:
        name = words = slug(text)
        while not name or len(name) > 63 or name in self._taken:
            text = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
            name = f"{words[:54]}-{text[:8]}".lstrip("-")
        self._taken.add(name)
        return name


def slug(text: str) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")


def natural(name: str) -> tuple[str, str]:
    """A sort key that puts gpu2 before gpu10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name

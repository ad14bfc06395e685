"""The pods on this node and their devices, from the kubelet's files, so no credentials are needed."""

import re
from pathlib import Path

import msgspec

from ...model.reading import UNSUPPORTED, Reading, Unknown, value_or
from ...model.snapshot import Sharing
from ...model.text import printable
from .. import sysfs
from ..root import Root

CHECKPOINT = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_HAMI_SLOT = re.compile(rf"GPU-{_UUID}-\d+")
_REPLICA = re.compile(r"::\d+$|/vgpu\d+$")  # NVIDIA's device plugin, and GKE's
_POD_CGROUP = re.compile(r"pod([0-9a-f_-]{32,36})(?:\.slice)?$")
_CGROUP_ROOTS = ("", "memory", "kubelet.slice", "kubelet")  # version 2, version 1, and a kubelet with its own root


class _Entry(msgspec.Struct):
    uid: str = msgspec.field(name="PodUID")
    ids: dict[str, list[str]] | list[str] | None = msgspec.field(name="DeviceIDs", default=None)  # by NUMA node
    response: bytes | None = msgspec.field(name="AllocResp", default=None)

    def devices(self) -> set[str]:
        ids = [one for some in self.ids.values() for one in some] if isinstance(self.ids, dict) else self.ids or []
        if any(map(_HAMI_SLOT.fullmatch, ids)):
            # HAMi ignores the slots that the kubelet picked. Its own choice is in the container's environment.
            return set(re.findall(rf"(?:GPU|MIG)-{_UUID}", (self.response or b"").decode(errors="replace")))
        return {_REPLICA.sub("", one) for one in ids}


class _Data(msgspec.Struct):
    entries: list[_Entry] | None = msgspec.field(name="PodDeviceEntries", default=None)
    registered: dict[str, list[str] | None] | None = msgspec.field(name="RegisteredDevices", default=None)


class _File(msgspec.Struct):
    data: _Data = msgspec.field(name="Data")


class Checkpoint(msgspec.Struct, frozen=True):
    devices: list[tuple[str, set[str]]]  # a pod's UID, and the names of a container's devices
    replicas: bool
    hami: bool


class Pods:
    def __init__(self, root: Root) -> None:
        self._root = root
        self._path = str(root / CHECKPOINT)
        self._version: tuple[int, ...] = ()
        self._checkpoint: Reading[Checkpoint] = UNSUPPORTED

    def names(self) -> dict[str, str]:
        """`namespace/name` by UID. Neither part may hold an underscore."""
        folders = (name.split("_") for name in sysfs.names(f"{self._root.path}/var/log/pods"))
        return {parts[2]: printable(f"{parts[0]}/{parts[1]}") for parts in folders if len(parts) == 3}

    def allocations(self) -> list[tuple[str, set[str]]]:
        """The devices of living pods. The checkpoint keeps the others until the kubelet next allocates."""
        checkpoint = value_or(self._read(), None)
        if checkpoint is None or not checkpoint.devices:
            return []
        living = self._living()
        return [(uid, devices) for uid, devices in checkpoint.devices if uid in living]

    def sharing(self, mps: bool) -> Reading[tuple[Sharing, ...]]:
        """How GPUs are shared. Replicas are time slices, unless an MPS daemon serves them."""
        if isinstance(checkpoint := self._read(), Unknown):
            return checkpoint
        ways = {Sharing.MPS: mps}
        if isinstance(checkpoint, Checkpoint):
            ways |= {Sharing.TIME_SLICING: checkpoint.replicas and not mps, Sharing.HAMI: checkpoint.hami}
        return tuple(way for way, in_force in ways.items() if in_force)

    @sysfs.reading
    def _read(self) -> Reading[Checkpoint]:
        status = Path(self._path).stat()
        if (version := (status.st_ino, status.st_size, status.st_mtime_ns)) != self._version:
            self._checkpoint, self._version = _parse(sysfs.read(self._path)), version
        return self._checkpoint

    def _living(self) -> set[str]:
        """The UIDs of living pods. A pod's cgroup goes when it ends, while its logs stay until it is deleted."""
        above = [f"{self._root.path}/sys/fs/cgroup/{name}" for name in _CGROUP_ROOTS]
        tops = [f"{folder}/{name}" for folder in above for name in sysfs.names(folder) if "kubepods" in name]
        if not tops:
            return set(self.names())
        living = set()
        for folder in tops:
            for name in sysfs.names(folder):
                is_class = name.removesuffix(".slice").endswith(("burstable", "besteffort"))
                for child in sysfs.names(f"{folder}/{name}") if is_class else [name]:
                    if pod := _POD_CGROUP.search(child):
                        living.add(pod[1].replace("_", "-"))
        return living


def _parse(text: str) -> Reading[Checkpoint]:
    try:
        data = msgspec.json.decode(text, type=_File).data
    except (msgspec.DecodeError, RecursionError) as error:
        return Unknown(printable(f"the kubelet's device checkpoint is not understood: {error}", 200))
    registered = [one for name, ids in (data.registered or {}).items() if "nvidia" in name for one in ids or ()]
    return Checkpoint(
        devices=[(entry.uid, entry.devices()) for entry in data.entries or ()],
        replicas=any(map(_REPLICA.search, registered)),
        hami=any(map(_HAMI_SLOT.fullmatch, registered)),
    )

"""NVIDIA's GPUs under dynamic resource allocation: what each node publishes, and what each pod's claims ask for."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from sys import intern
from typing import NamedTuple

from msgspec.structs import replace

from ...cluster.kubernetes.api import Object
from ...cluster.kubernetes.dra import DRIVER
from ..scoring.values import MOST_GPUS, NodeInfo

_REPELLING = ("NoSchedule", "NoExecute")
_MIG = re.compile(r"""\btype['"\]]*\s*==\s*['"]mig['"]""")
_PROFILE = re.compile(r"""\bprofile['"\]]*\s*==\s*['"]([\w.+-]{1,32})['"]""")


class _Device(NamedTuple):
    name: str
    gpu: str  # its UUID or, for a MIG slice, its GPU's
    profile: str | None  # of a MIG slice
    tainted: bool


class _Slice(NamedTuple):
    node: str
    pool: str
    generation: int
    devices: tuple[_Device, ...]


class _Option(NamedTuple):
    """One way to satisfy one request of a claim."""

    request: str  # as the allocation names it
    device_class: str
    selectors: str
    number: int | None  # None asks for all that a node has


class _Claim(NamedTuple):
    requests: tuple[tuple[_Option, ...], ...]
    given: tuple[tuple[str, str], ...] | None  # once it is allocated: the request, and one of the driver's devices
    first_user: str  # the UID of the pod that a shared claim is counted for


class Claimed(NamedTuple):
    gpus: int = 0
    mig: dict[str, int] = {}
    devices: tuple[str, ...] = ()
    whole_node: bool = False
    uncounted: bool = False  # they ask for devices of which the scorer does not know how many a node has


class Dra:
    """The scheduler evaluates the selectors, which are CEL. Here they only tell a GPU from a MIG slice or a NIC."""

    def __init__(self) -> None:
        self.slices: dict[str, _Slice] = {}
        self.rules: dict[str, tuple[str, str]] = {}  # the pool and the device that each taints; empty for any
        self.classes: dict[str, str] = {}  # the selectors of those that name the driver
        self.claims: dict[str, _Claim] = {}
        self._on: dict[str, set[str]] = {}  # the slices of each node

    def put_slice(self, name: str, found: Object | None) -> set[str]:
        """None drops it. Returns the nodes that it changes."""
        changed = set()
        if old := self.slices.pop(name, None):
            changed.add(old.node)
            self._on[old.node].discard(name)
            if not self._on[old.node]:
                del self._on[old.node]
        if found and (node := found["spec"].get("nodeName")):
            pool, devices = found["spec"]["pool"], found["spec"].get("devices") or ()
            self.slices[name] = _Slice(node, pool["name"], pool["generation"], tuple(map(_device, devices)))
            self._on.setdefault(node, set()).add(name)
            changed.add(node)
        return changed

    def put_rule(self, name: str, found: Object | None) -> set[str]:
        """None drops it. Returns the nodes that it may change."""
        pools = {old[0]} if (old := self.rules.pop(name, None)) else set()
        selector = found["spec"].get("deviceSelector") if found else None
        if found and selector is not None and found["spec"]["taint"]["effect"] in _REPELLING:
            plain = not selector.get("selectors") and selector.get("deviceClassName", DRIVER) == DRIVER
            if plain and selector.get("driver", DRIVER) == DRIVER:
                self.rules[name] = selector.get("pool", ""), selector.get("device", "")
                pools.add(self.rules[name][0])
        return {it.node for it in self.slices.values() if it.pool in pools or "" in pools} if pools else set()

    def put_class(self, name: str, found: Object | None) -> None:
        self.classes.pop(name, None)
        if found and DRIVER in (selectors := _selectors(found["spec"])):
            self.classes[name] = selectors

    def put_claim(self, name: str, found: Object | None) -> None:
        if found is None:
            self.claims.pop(name, None)
            return
        status, given = found.get("status") or {}, None
        if "allocation" in status:
            results = status["allocation"].get("devices", {}).get("results") or ()
            ours = (it for it in results if it["driver"] == DRIVER and not it.get("adminAccess"))
            given = tuple((it["request"], f"{it['pool']}/{it['device']}") for it in ours)
        requests = tuple(tuple(_options(it)) for it in found["spec"].get("devices", {}).get("requests") or ())
        self.claims[name] = _Claim(requests, given, next((it["uid"] for it in status.get("reservedFor") or ()), ""))

    def equip(self, node: NodeInfo) -> NodeInfo:
        """The node with the devices that it publishes, unless a device plugin offers its GPUs."""
        if node.gpus > node.withheld or node.mig or node.name not in self._on:
            return node
        slices = [self.slices[name] for name in sorted(self._on[node.name])]
        latest = dict(sorted((it.pool, it.generation) for it in slices))
        found = [(it.pool, device) for it in slices if it.generation == latest[it.pool] for device in it.devices]
        rules = set(self.rules.values())
        tainted = {
            device
            for pool, device in found
            if device.tainted or not rules.isdisjoint([(pool, device.name), (pool, ""), ("", device.name), ("", "")])
        }
        # One GPU may be published twice, for containers and for virtual machines.
        whole = dict.fromkeys(device.gpu for _, device in found if device.profile is None)
        position = {gpu: at for at, gpu in enumerate(list(whole)[:MOST_GPUS])}
        return replace(
            node,
            gpus=len(position),
            withheld=0,
            replicas=1,
            uuids=tuple(position),
            devices={f"{pool}/{it.name}": position[it.gpu] for pool, it in found if it.gpu in position},
            barred=tuple(sorted({position[it.gpu] for it in tainted if it.profile is None and it.gpu in position})),
            mig=dict(Counter(device.profile for _, device in found if device.profile and device not in tainted)),
        )

    def claimed(self, uid: str, names: Iterable[str]) -> Claimed:
        """What a pod's claims were given or, before that, the least that they would take."""
        amounts: Counter[str | None] = Counter()  # by MIG profile; None for whole GPUs
        devices, whole_node, claims = [], False, [self.claims.get(name) for name in names]
        uncounted = None in claims
        for claim in filter(None, claims):
            uncounted |= any(option.device_class not in self.classes for it in claim.requests for option in it)
            if claim.given is None:
                for options in claim.requests:
                    if ours := [it for it in options if it.device_class in self.classes]:
                        least = min(ours, key=lambda option: option.number or MOST_GPUS)
                        amounts[self._profile(least)] += least.number or 1
                        whole_node |= least.number is None
            elif claim.first_user in ("", uid):
                profiles = {it.request: self._profile(it) for options in claim.requests for it in options}
                amounts.update(profiles.get(request) for request, _ in claim.given)
                devices += [device for _, device in claim.given]
        mig = {profile: count for profile, count in amounts.items() if profile}
        return Claimed(min(amounts[None], MOST_GPUS + 1), mig, tuple(devices), whole_node, uncounted or "" in amounts)

    def _profile(self, option: _Option) -> str | None:
        """None for whole GPUs, and empty for a MIG slice of any size."""
        selectors = f"{self.classes.get(option.device_class, '')} {option.selectors}"
        if match := _PROFILE.search(selectors):
            return match[1]
        return "" if _MIG.search(selectors) else None


def _device(found: Object) -> _Device:
    body = found.get("basic", found)  # v1beta1 has that level
    attributes = {name: value.get("string", "") for name, value in (body.get("attributes") or {}).items()}
    parent, tainted = attributes.get("parentUUID"), any(it["effect"] in _REPELLING for it in body.get("taints") or ())
    gpu = parent or attributes.get("uuid") or found["name"]
    return _Device(intern(found["name"]), gpu, attributes.get("profile", "") if parent else None, tainted)


def _options(request: Object) -> Iterator[_Option]:
    alternatives = [(f"{request['name']}/{it['name']}", it) for it in request.get("firstAvailable") or ()]
    for name, option in alternatives or [(request["name"], request.get("exactly", request))]:
        if not option.get("adminAccess"):  # which takes nothing from others
            number = None if option.get("allocationMode") == "All" else min(option.get("count", 1), 2**30)
            yield _Option(intern(name), intern(option["deviceClassName"]), intern(_selectors(option)), number)


def _selectors(spec: Object) -> str:
    return " ".join(it.get("cel", {}).get("expression", "") for it in spec.get("selectors") or ())

"""How to put back the interfaces of adapters that their driver lets go of, or why smid cannot."""

from collections.abc import Iterator

from smid.host import sysfs
from smid.host.pci import DEVICES
from smid.model.repair import Undo
from smid.repair.remediation import Job, Skipped

from .net_scripts import IP, JOIN, NAME, WRITE, script
from .net_state import Network, Shown, kind

_PATIENCE = 30  # seconds for a port to come back
# Those that a host with several rails depends on.
_SYSCTLS = {
    "ipv4": ("accept_local", "arp_announce", "arp_filter", "arp_ignore", "forwarding", "rp_filter"),
    "ipv6": ("disable_ipv6", "accept_ra", "addr_gen_mode"),
}
_VLAN_FLAGS = ("reorder_hdr", "gvrp", "mvrp", "loose_binding")


def interfaces_of(job: Job, adapters: list[str]) -> dict[str, str]:
    """The adapter of each interface, by name."""
    return {name: adapter for adapter in adapters for name in sysfs.names(str(job.root / DEVICES / adapter / "net"))}


def restore_names(job: Job, network: Network, interfaces: dict[str, str]) -> Iterator[Undo]:
    """A port is known by its adapter and its number, since it may come back under any name."""
    ports: dict[tuple[str, str], str] = {}
    for name, adapter in interfaces.items():
        if "link" not in network.links[name]:
            port = adapter, _attribute(job, name, "dev_port")
            if ports.setdefault(port, name) != name:
                raise Skipped(f"smid could not tell {ports[port]} from {name} afterwards")
    # Each wrong name is given up first, since two ports may have each other's.
    for port, name in ports.items():
        yield script(job, f"find {name}", NAME, _PATIENCE, *port, name, f"smid{network.links[name]['ifindex']}")
    for port, name in ports.items():
        yield script(job, f"name {name}", NAME, 1, *port, name, name)


def restore_links(job: Job, network: Network, lost: list[str]) -> Iterator[Undo]:
    for name in lost:
        link = network.links[name]
        if "link" in link:
            add = ("link", "add", "link", link["link"], "name", name, "type", *_child(job, link))
            yield script(job, f"make {name}", IP, 1, *add)
        if link["link_type"] == "infiniband":  # before the MTU, which the mode limits
            mode = _attribute(job, name, "mode")
            yield script(job, f"set the mode of {name}", WRITE, f"/sys/class/net/{name}/mode", mode)
        elif _has_given_address(network, link):
            yield _set(job, name, "address", link["address"])
        yield _set(job, name, "mtu", link["mtu"])
        yield from _sysctls(job, name)
        if "master" in link:
            yield from _join(job, network, lost, link)
        yield _set(job, name, "up" if "UP" in link["flags"] else "down")


def _child(job: Job, link: Shown) -> list[object]:
    if link["link_type"] == "infiniband" and kind(link) in ("", "ipoib"):
        return ["ipoib", "pkey", _attribute(job, link["ifname"], "pkey")]
    if kind(link) != "vlan":
        raise Skipped(f"smid could not make the {kind(link)} interface {link['ifname']} again")
    vlan = link["linkinfo"]["info_data"]
    words = ["vlan", "protocol", vlan["protocol"], "id", vlan["id"]]
    for flag in _VLAN_FLAGS:
        words += [flag, "on" if flag.upper() in vlan["flags"] else "off"]
    for way in ("ingress", "egress"):
        if pairs := vlan.get(f"{way}_qos"):
            words += [f"{way}-qos-map", *(f"{pair['from']}:{pair['to']}" for pair in pairs)]
    return words


def _has_given_address(network: Network, link: Shown) -> bool:
    if "master" in link:  # the bond gives it one
        return False
    return bool(link["address"] != network.links[link["link"]]["address"]) if "link" in link else "permaddr" in link


def _sysctls(job: Job, name: str) -> Iterator[Undo]:
    for family, keys in _SYSCTLS.items():
        folder = f"/proc/sys/net/{family}/conf"
        for key in keys:
            value, default = (sysfs.peek(str(job.root / folder / each / key)) for each in (name, "default"))
            if value and value != default:
                yield script(job, f"set {key} of {name}", WRITE, f"{folder}/{name}/{key}", value)


def _join(job: Job, network: Network, lost: list[str], link: Shown) -> Iterator[Undo]:
    name, bond = link["ifname"], network.links[link["master"]]
    master, members = bond["ifname"], network.members(bond["ifname"])
    if kind(bond) != "bond":
        raise Skipped(f"smid could not put {name} back into the {kind(bond)} interface {master}")
    if set(members) <= set(lost):
        if bond["link_type"] != "ether":
            raise Skipped(f"the kernel would remove {master} with its last member")
        if name == min(members, key=lost.index):  # an emptied bond forgets its address
            yield _set(job, master, "address", bond["address"])
    yield script(job, f"put {name} into {master}", JOIN, name, master)


def _set(job: Job, name: str, *words: object) -> Undo:
    return script(job, f"set {name} {' '.join(map(str, words))}", IP, 1, "link", "set", "dev", name, *words)


def _attribute(job: Job, name: str, attribute: str) -> str:
    return sysfs.read(str(job.root / "sys/class/net" / name / attribute))

"""How to put back the addresses and routes that go with some interfaces, or why smid cannot."""

from collections.abc import Iterator

from smid.model.repair import Undo
from smid.model.text import listed
from smid.repair.remediation import Job, Skipped

from .net_scripts import IP, script
from .net_state import Network, Shown, addresses, hops

_PATIENCE = 30  # seconds in which a link comes up, and an IPv6 address on it becomes usable as a source

# The key in `ip -json`, and the word on its command line.
_ADDRESS_WORDS = {
    "broadcast": "broadcast",
    "scope": "scope",
    "label": "label",
    "metric": "metric",
    "valid_life_time": "valid_lft",
    "preferred_life_time": "preferred_lft",
}
_ADDRESS_FLAGS = ("nodad", "noprefixroute", "mngtmpaddr", "home", "autojoin")
_ROUTE_WORDS = {
    "from": "from",
    "tos": "tos",
    "table": "table",
    "protocol": "proto",
    "scope": "scope",
    "prefsrc": "src",
    "metric": "metric",
    "pref": "pref",
    "expires": "expires",
}
_HOP_WORDS = {"gateway": "via", "dev": "dev", "weight": "weight"}
_METRICS = ("mtu", "advmss", "hoplimit", "initcwnd", "initrwnd", "window", "quickack")
_KNOWN = {"type", "dst", "flags", "metrics", "nexthops", "via", *_ROUTE_WORDS, *_HOP_WORDS, *_METRICS}

# Their owners install these routes again, and would not withdraw a copy of smid's.
_LEARNT = ("ra", "redirect", "zebra", "bird", "babel", "bgp", "isis", "ospf", "rip", "eigrp", "openr")


def restore_addresses(job: Job, network: Network, lost: list[str]) -> Iterator[Undo]:
    for name in lost:
        found = addresses(network.links[name])
        # The kernel lists IPv4 addresses from the oldest, and IPv6 ones from the newest.
        four, six = ([each for each in found if each["family"] == family] for family in ("inet", "inet6"))
        for address in (*four, *reversed(six)):
            if not address.get("temporary"):
                local, length = address["local"], address["prefixlen"]
                words = (
                    [local, "peer", f"{address['address']}/{length}"] if "address" in address else [f"{local}/{length}"]
                )
                words += _words(address, _ADDRESS_WORDS) + [flag for flag in _ADDRESS_FLAGS if address.get(flag)]
                yield script(job, f"give {name} the address {local}", IP, 1, "address", "add", "dev", name, *words)


def restore_routes(job: Job, network: Network, lost: list[str]) -> Iterator[Undo]:
    for family, routes in network.routes.items():
        gone = [route for route in routes if not _returns(route) and not set(lost).isdisjoint(network.needed_by(route))]
        # A gateway must be reachable before a route can name it.
        for route in sorted(gone, key=lambda route: any("gateway" in hop or "via" in hop for hop in hops(route))):
            what = f"route to {route['dst']} in table {route.get('table', 'main')}"
            if odd := _oddities(route):
                raise Skipped(f"smid could not put back the {what}, which has {listed(odd)}")
            tries = _PATIENCE if family == "-6" and "prefsrc" in route else 1
            for way in _ways(family, route):
                # `replace` would take the place of another rail's route to the same network.
                words = (family, "route", "append", *_destination(route), *way)
                yield script(job, f"add the {what}", IP, tries, *words)


def _returns(route: Shown) -> bool:
    """Whether it comes back without smid. Sites copy the kernel's routes into other tables, `proto kernel` and all."""
    if route.get("protocol") == "kernel":
        return route.get("table") == "local" or route["dst"] == "fe80::/64" or "expires" in route
    return route.get("protocol") in _LEARNT


def _oddities(route: Shown) -> list[str]:
    keys = {key for part in (route, *hops(route), *route.get("metrics", ())) for key in part}
    dead = any("dead" in hop.get("flags", ()) for hop in hops(route))
    return sorted(keys - _KNOWN) + ["a dead hop"] * dead


def _destination(route: Shown) -> list[object]:
    words = [route.get("type", "unicast"), route["dst"], *_words(route, _ROUTE_WORDS)]
    return words + [word for metrics in route.get("metrics", ()) for pair in metrics.items() for word in pair]


def _ways(family: str, route: Shown) -> list[list[object]]:
    if "nexthops" not in route:
        return [_hop(route)]
    each = [["nexthop", *_hop(hop)] for hop in hops(route)]
    # IPv4 drops a multipath route whole. IPv6 keeps the other hops, and refuses a command that repeats one.
    return each if family == "-6" else [[word for hop in each for word in hop]]


def _hop(hop: Shown) -> list[object]:
    via = ["via", hop["via"]["family"], hop["via"]["host"]] if "via" in hop else []
    return [*via, *_words(hop, _HOP_WORDS), *["onlink"] * ("onlink" in hop.get("flags", ()))]


def _words(shown: Shown, words: dict[str, str]) -> list[object]:
    return [each for key, word in words.items() if key in shown for each in (word, shown[key])]

"""The host's interfaces, addresses and routes, as `ip` shows them."""

from dataclasses import dataclass
from typing import Any

import msgspec

from smid.model.text import printable
from smid.repair.remediation import Job

from .commands import ask

Shown = dict[str, Any]  # one object of `ip -json`


@dataclass(frozen=True)
class Network:
    links: dict[str, Shown]  # by name, each with its addresses
    routes: dict[str, list[Shown]]  # of every table, under "-4" and "-6"

    def members(self, master: str) -> list[str]:
        return [name for name, link in self.links.items() if link.get("master") == master]

    def holders(self, address: str | None) -> list[str]:
        """The interfaces that have this address."""
        return [name for name, link in self.links.items() if any(each["local"] == address for each in addresses(link))]

    def needed_by(self, route: Shown) -> list[str]:
        """The interfaces without which the kernel drops a route: those of its hops, and of its source address."""
        return [hop["dev"] for hop in hops(route) if "dev" in hop] + self.holders(route.get("prefsrc"))

    def with_children(self, names: list[str]) -> list[str]:
        """These interfaces and all that vanish with them, each after its parent."""
        found = [name for name in names if "link" not in self.links[name]]
        for parent in found:
            found += [name for name, link in self.links.items() if link.get("link") == parent and name not in found]
        return found + [name for name in names if name not in found]


def read_network(job: Job) -> Network:
    links = {link["ifname"]: link for link in ip(job, "address", "show")}
    return Network(links, {family: ip(job, family, "route", "show", "table", "all") for family in ("-4", "-6")})


def ip(job: Job, *question: str) -> list[Shown]:
    """Raises ValueError for an answer that cannot be used."""
    done = ask(job, "ip", "-json", "-details", *question)
    if done.status != 0:
        raise ValueError(f"`ip {' '.join(question)}` said: {printable(done.output.strip(), 200)}")
    return msgspec.json.decode(done.output, type=list[Shown])


def kind(link: Shown) -> str:
    """Empty for a plain Ethernet port."""
    return str(link.get("linkinfo", {}).get("info_kind", ""))


def addresses(link: Shown) -> list[Shown]:
    return list(link.get("addr_info", []))


def hops(route: Shown) -> list[Shown]:
    return list(route.get("nexthops", [route]))

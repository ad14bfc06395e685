"""Which interfaces carry the node's path to its scheduler."""

import ipaddress
import os
import re
import socket
from typing import Any
from urllib.parse import urlsplit

from smid.cluster.base import ClusterError
from smid.model.settings import KubernetesSettings, SlurmSettings
from smid.model.text import printable
from smid.repair.remediation import Job
from smid.support.commands import CommandError, run_command

from .net_state import Network, Shown, ip, kind

# Beneath any other kind, such as a tunnel or Open vSwitch, `ip` does not show what carries the traffic.
_TRANSPARENT = ("", "bond", "bridge", "dummy", "ipoib", "ipvlan", "macvlan", "team", "vlan")
_GUESTS = ("veth", "tun")  # on a bridge, these lead to pods and virtual machines


def lifelines(job: Job, network: Network) -> dict[str, str]:
    """What each such interface carries. Raises ValueError or OSError if smid cannot tell."""
    ways = [("the default route", route) for route in _default_routes(network)]
    for address in _scheduler(job):
        # The first answer has the source address, and the second every hop of a multipath route.
        routes = ip(job, "route", "get", address) + ip(job, "route", "get", "fibmatch", address)
        ways += [(f"the path to the scheduler at {address}", route) for route in routes]
    return {name: what for what, route in ways for name in _beneath(network, network.needed_by(route))}


def _default_routes(network: Network) -> list[Shown]:
    # IPv4 first: a router advertisement gives every RoCE rail an IPv6 default route.
    for routes in network.routes.values():
        if found := [
            route
            for route in routes
            if (route["dst"], route.get("table", "main"), route.get("type", "unicast"))
            == ("default", "main", "unicast")
        ]:
            lowest = min(route.get("metric", 0) for route in found)
            return [route for route in found if route.get("metric", 0) == lowest]
    return []


def _beneath(network: Network, names: list[str]) -> list[str]:
    found = list(names)
    for name in found:
        link = network.links[name]
        if kind(link) not in _TRANSPARENT:
            raise ValueError(f"it is not known what carries the {kind(link)} interface {name}")
        members = [member for member in network.members(name) if kind(network.links[member]) not in _GUESTS]
        found += [lower for lower in (link.get("link"), *members) if lower and lower not in found]
    return found


def _scheduler(job: Job) -> list[str]:
    if job.settings.kubernetes:
        return _api_server(job.settings.kubernetes)
    if job.settings.slurm:
        return _controllers(job.settings.slurm)
    return []


def _api_server(settings: KubernetesSettings) -> list[str]:
    from smid.cluster.kubernetes.api import Api, ApiRefusal

    dialled = _resolve(_dialled(settings))
    if settings.kubeconfig and not any(ipaddress.ip_address(address).is_loopback for address in dialled):
        return dialled
    # A Service's address, or a proxy's on this host, says nothing of the way to the server behind it.
    try:
        advertised = Api(settings.kubeconfig).call("GET", "/api")["serverAddressByClientCIDRs"]
    except ApiRefusal as error:
        if error.status in (403, 404):
            raise ValueError(str(error)) from error
        raise
    if not advertised:
        raise ValueError("the API server does not tell its address")
    return dialled + [address for each in advertised for address in _resolve(_host(each["serverAddress"]))]


def _dialled(settings: KubernetesSettings) -> str:
    if settings.kubeconfig is None:
        return os.environ["KUBERNETES_SERVICE_HOST"]
    import kubernetes

    config: Any = kubernetes.config  # untyped
    configuration = kubernetes.client.Configuration()
    try:
        config.load_kube_config(str(settings.kubeconfig), client_configuration=configuration, persist_config=False)
    except Exception:  # its text may quote the file
        raise ValueError(f"{settings.kubeconfig} cannot be loaded") from None
    return _host(configuration.proxy or configuration.host)


def _controllers(settings: SlurmSettings) -> list[str]:
    try:
        done = run_command([settings.scontrol, "show", "config"], 30)
    except CommandError as error:
        raise ClusterError(str(error)) from error
    if done.status != 0:
        raise ClusterError(f"scontrol failed: {printable(done.output.strip(), 200)}")
    # A controller is `name` or `name(address)`.
    names = re.findall(r"^Slurmctld(?:Host\[\d+\]|Addr) *= (?!\(null\))(?:\S+\()?([^\s()]+)", done.output, re.MULTILINE)
    if not names:
        raise ValueError("Slurm names no controller")
    return [address for name in names for address in _resolve(name)]


def _host(url: str) -> str:
    return urlsplit(url if "://" in url else f"//{url}").hostname or ""


def _resolve(name: str) -> list[str]:
    try:
        return sorted({str(found[4][0]) for found in socket.getaddrinfo(name, None)})
    except OSError as error:
        raise ValueError(f"{name} has no address: {error}") from error

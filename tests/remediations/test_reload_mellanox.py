"""What is decided, and in which order. tests/guest/test_mellanox.py runs the commands on a kernel."""

import json
import subprocess
import threading
from pathlib import Path

import pytest

from smid.cluster.base import ClusterError
from smid.model.repair import Target
from smid.model.settings import KubernetesSettings, Settings, SlurmSettings
from smid.remediations import net_scripts
from smid.remediations.reload_mellanox import REMEDIATION as RELOAD
from smid.repair.remediation import Failed, Job, Refused, Skipped
from smid.support.commands import Finished

FIRST, SECOND = "0000:1a:00.0", "0000:3c:00.0"
NIC, MODULE = Target(kind="nic", subject=FIRST), Target(kind="module", subject="mlx5_ib")
DRIVER = "sys/bus/pci/drivers/mlx5_core"
SCRIPTS = {getattr(net_scripts, name): name for name in ("IP", "WRITE", "BIND", "NAME", "JOIN")}


class Net:
    """Answers for `ip`, and keeps a record of what is remembered and what is run."""

    def __init__(self, host):
        self.host, self.links, self.ways = host, {}, {}
        self.routes = {"-4": [{"dst": "default", "gateway": "10.0.0.1", "dev": "eth0"}], "-6": []}
        self.remembered, self.done, self.failing = [], [], None
        self._run, host.root.run = host.root.run, self._answer

    def link(self, name, kind="", adapter=None, has=(), **shown):
        self.links[name] = {
            "ifindex": len(self.links) + 1,
            "ifname": name,
            "flags": ["UP"],
            "mtu": 1500,
            "link_type": "ether",
            "address": "02:00:00:00:00:01",
            "linkinfo": {"info_kind": kind},
            "addr_info": [{"family": "inet", "local": address, "prefixlen": 24} for address in has],
            **shown,
        }
        if adapter:
            self.host.write(f"sys/bus/pci/devices/{adapter}/net/{name}")
            self.host.write(f"{DRIVER}/{adapter}")
            for attribute, value in (("dev_port", "0"), ("mode", "connected"), ("pkey", "0x8001")):
                self.host.write(f"sys/class/net/{name}/{attribute}", value)

    def route(self, dst, family="-4", **shown):
        self.routes[family].append({"dst": dst, **shown})

    def job(self, target=NIC, **settings):
        def remember(undo):
            assert not self.done or undo.what.startswith(("load", "bind")), "remembered after a change"
            self.remembered.append(brief(undo.command))

        host = self.host
        parts = host.snapshot, host.root, host.cluster, remember, lambda: True, threading.Event()
        return Job(target, Settings(**settings), *parts)

    def repair(self, target=NIC):
        RELOAD.preflight(self.job(target))
        assert self.remembered == self.done == []
        return RELOAD.run(self.job(target))

    def _answer(self, argv, timeout):
        match argv:
            case ("ip", _, _, "address", "show"):
                return Finished(0, json.dumps(list(self.links.values())))
            case ("ip", _, _, family, "route", "show", "table", "all"):
                return Finished(0, json.dumps(self.routes[family]))
            case ("ip", _, _, "route", "get", *question):
                way = self.ways.get(" ".join(question), self.ways.get(question[-1]))
                return Finished(0, json.dumps([way])) if way else Finished(2, "Network is unreachable")
            case ("sh", *_) | ("modprobe", "-r", _) | ("modprobe", _):
                self.done.append(brief(argv))
                return Finished(1, "it broke") if self.done[-1] == self.failing else Finished(0, "")
        return self._run(argv, timeout)


def brief(argv):
    """A script by its name and arguments."""
    if argv[0] != "sh":
        return " ".join(argv)
    name = next((name for text, name in SCRIPTS.items() if argv[2].endswith(text)), None)
    return " ".join((name, *argv[5:]) if name else ("echo", *argv[4:]))


@pytest.fixture
def net(host):
    host.modules(mlx5_ib=(), mlx5_core=("mlx5_ib",), ib_core=("mlx5_ib",))
    host.write("usr/bin/sh")
    host.write(f"{DRIVER}/unbind")
    host.write("proc/self/status", "CapEff:\t0000000000001000\n")
    host.write("proc/sys/kernel/random/boot_id", "b1\n")
    net = Net(host)
    net.link("lo", has=["127.0.0.1"], link_type="loopback")
    net.link("eth0", has=["10.0.0.7"])
    net.link("ib0", "ipoib", FIRST, ["10.1.0.7"], link_type="infiniband", mtu=65520)
    net.link("roce1", "", SECOND, ["10.2.0.7"])
    return net


def test_one_adapter_is_rebound_and_all_that_follows_was_written_down(net):
    net.link("ib0.8001", "ipoib", FIRST, link="ib0", link_type="infiniband", flags=[])
    net.route("default", gateway="10.1.0.1", dev="ib0", table="101")
    net.route("10.1.0.0/24", dev="ib0", table="101", protocol="kernel", flags=["linkdown"])
    net.route("10.1.0.7", type="local", dev="ib0", table="local", protocol="kernel")
    net.route("10.5.0.0/16", dev="ib0", protocol="bgp", nhid=7)
    net.route("10.2.0.0/24", dev="roce1")
    assert net.repair() == f"rebound {FIRST}"
    assert net.done == [
        f"echo {FIRST} /{DRIVER}/unbind",
        f"BIND mlx5_core {FIRST}",
        f"NAME 30 {FIRST} 0 ib0 smid3",
        f"NAME 1 {FIRST} 0 ib0 ib0",
        "WRITE /sys/class/net/ib0/mode connected",
        "IP 1 link set dev ib0 mtu 65520",
        "IP 1 link set dev ib0 up",
        "IP 1 link add link ib0 name ib0.8001 type ipoib pkey 0x8001",
        "WRITE /sys/class/net/ib0.8001/mode connected",
        "IP 1 link set dev ib0.8001 mtu 1500",
        "IP 1 link set dev ib0.8001 down",
        "IP 1 address add dev ib0 10.1.0.7/24",
        "IP 1 -4 route append unicast 10.1.0.0/24 table 101 proto kernel dev ib0",
        "IP 1 -4 route append unicast default table 101 via 10.1.0.1 dev ib0",
    ]
    assert net.remembered[::-1] == net.done[1:]


@pytest.mark.parametrize("target", [MODULE, NIC], ids=["a module", "no way to unbind"])
def test_the_driver_is_reloaded_and_every_adapter_restored(net, target):
    if target is NIC:
        (net.host.root / f"{DRIVER}/unbind").unlink()
    net.repair(target)
    assert net.done[:4] == ["modprobe -r mlx5_ib", "modprobe -r mlx5_core", "modprobe mlx5_core", "modprobe mlx5_ib"]
    assert net.done[-2:] == ["IP 1 address add dev ib0 10.1.0.7/24", "IP 1 address add dev roce1 10.2.0.7/24"]
    assert net.remembered[::-1] == net.done[2:]


def test_an_address_that_does_not_come_back_fails_the_repair(net):
    net.failing = "IP 1 address add dev ib0 10.1.0.7/24"
    with pytest.raises(Failed, match=r"could not give ib0 the address 10\.1\.0\.7: it broke"):
        net.repair()


def test_another_adapters_troubles_rule_out_only_the_reload(net):
    net.routes["-4"][0]["dev"] = "roce1"
    with pytest.raises(Skipped, match="roce1 carries the default route"):
        net.repair(MODULE)
    assert net.repair() == f"rebound {FIRST}"


def test_a_rails_own_default_routes_are_no_lifeline(net):
    net.route("default", gateway="10.1.0.1", dev="ib0", metric=500)
    net.route("default", "-6", gateway="fe80::1", dev="ib0", protocol="ra")
    assert net.repair() == f"rebound {FIRST}"


def enslave(net, kind, **shown):
    net.link("upper", kind, **shown)
    net.links["ib0"]["master"] = "upper"


def default_over_a_stack(net):
    enslave(net, "bond")
    net.link("upper.7", "vlan", link="upper", master="br0")
    net.link("br0", "bridge")
    net.link("pod", "veth", master="br0")
    net.routes["-4"][0]["dev"] = "br0"


def switchdev(net):
    (net.host.root / "usr/bin/devlink").hardlink_to(net.host.root / "usr/bin/ip")
    net.host.commands.on(f"devlink dev eswitch show pci/{FIRST}", output=f"pci/{FIRST}: mode switchdev")


DOUBTS = {
    "ib0 carries the default route": default_over_a_stack,
    "carries the default route": lambda net: net.routes["-4"][0].update(prefsrc="10.1.0.7"),
    "the default route": lambda net: net.routes.update({"-4": [], "-6": [{"dst": "default", "dev": "ib0"}]}),
    "what carries the wireguard interface eth0": lambda net: net.link("eth0", "wireguard"),
    "back into the bridge": lambda net: enslave(net, "bridge"),
    "remove upper with its last member": lambda net: enslave(net, "bond", link_type="infiniband"),
    "macvlan interface mv0": lambda net: net.link("mv0", "macvlan", link="ib0"),
    "which has encap": lambda net: net.route("10.4.0.0/16", dev="ib0", encap="mpls"),
    "a dead hop": lambda net: net.route("10.4.0.0/16", nexthops=[{"dev": "ib0"}, {"dev": "eth0", "flags": ["dead"]}]),
    "tell ib0 from rep0": lambda net: net.link("rep0", "", FIRST),
    "finds no 'ib0'": lambda net: net.links.pop("ib0"),
    "virtual functions": lambda net: net.host.write(f"sys/bus/pci/devices/{FIRST}/sriov_numvfs", "8\n"),
    "switchdev": switchdev,
    "ko2iblnd is in use": lambda net: net.host.write("sys/module/ko2iblnd/refcnt", "1\n"),
    "CAP_NET_ADMIN": lambda net: net.host.write("proc/self/status", "CapEff:\t000001ffffffefff\n"),
    "ip is not installed": lambda net: (net.host.root / "usr/bin/ip").unlink(),
    "Network Operator": lambda net: net.host.write("run/mellanox/drivers/.driver-ready"),
    "Mellanox driver": lambda net: net.host.see(pci=()),
}


@pytest.mark.parametrize("why", DOUBTS)
def test_preflight_rules_out_what_is_unsafe_or_cannot_be_put_back(net, why):
    DOUBTS[why](net)
    with pytest.raises(Skipped, match=why):
        RELOAD.preflight(net.job())


@pytest.mark.parametrize(("target", "file"), [(NIC, "umad0"), (MODULE, "umad1")])
@pytest.mark.slow
def test_a_subnet_manager_is_named_and_left_running(net, target, file):
    net.host.write(f"sys/bus/pci/devices/{FIRST}/infiniband_mad/umad0")
    net.host.process(77, "opensm", f"infiniband/{file}", "/system.slice/opensm.service")
    with pytest.raises(Refused, match=r"opensm \(pid 77, unit opensm.service\)"):
        net.repair(target)
    assert net.done == []


def test_a_holder_of_another_card_does_not_stop_a_rebind(net):
    net.host.write(f"sys/bus/pci/devices/{FIRST}/infiniband_mad/umad1")
    net.host.process(77, "opensm", "infiniband/umad10")
    assert net.repair() == f"rebound {FIRST}"


def scontrol(tmp_path, said, status=0):
    (program := tmp_path / "scontrol").write_text(f"#!/bin/sh\necho '{said}'\nexit {status}\n")
    program.chmod(0o755)
    return SlurmSettings(scontrol=str(program))


def test_the_real_controller_is_found(net, slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm.config))
    net.ways["127.0.0.1"] = {"dev": "eth0"}
    RELOAD.preflight(net.job(slurm=SlurmSettings()))
    net.ways["fibmatch 127.0.0.1"] = {"nexthops": [{"dev": "eth0"}, {"dev": "ib0"}]}
    with pytest.raises(Skipped, match=r"ib0 carries the path to the scheduler at 127\.0\.0\.1"):
        RELOAD.preflight(net.job(slurm=SlurmSettings()))


@pytest.mark.parametrize(
    ("said", "why"),
    [
        ("SlurmctldHost[0] = a(10.0.0.2)\nSlurmctldHost[1] = 10.1.0.2", "ib0 carries the path"),
        ("SlurmctldAddr = 10.1.0.2\nSlurmctldHost[0] = a(10.0.0.2)", "ib0 carries the path"),
        ("SlurmctldHost[0] = a(10.9.0.2)", "cannot tell.*unreachable"),
        ("SlurmctldAddr = (null)", "cannot tell.*no controller"),
    ],
)
def test_every_controller_counts(net, tmp_path, said, why):
    net.ways = {"10.0.0.2": {"dev": "eth0"}, "10.1.0.2": {"dev": "ib0"}}
    with pytest.raises(Skipped, match=why):
        RELOAD.preflight(net.job(slurm=scontrol(tmp_path, said)))


def test_an_outage_is_waited_out_since_a_skip_would_lead_to_a_reboot(net, tmp_path):
    with pytest.raises(ClusterError, match="Unable to contact"):
        RELOAD.preflight(net.job(slurm=scontrol(tmp_path, "Unable to contact slurm controller", 1)))


def test_the_api_server_is_found_by_the_kubeconfig(net, tmp_path):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": "https://[fd00::2]:6443"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    net.ways["fd00::2"] = {"dev": "ib0"}
    with pytest.raises(Skipped, match="ib0 carries the path to the scheduler at fd00::2"):
        RELOAD.preflight(net.job(kubernetes=KubernetesSettings(kubeconfig=kubeconfig)))


def test_a_local_proxy_does_not_hide_the_api_server(net, kube, monkeypatch):
    monkeypatch.setattr("smid.remediations.net_scheduler._dialled", lambda settings: "127.0.0.9")
    kubeconfig = kube.kubeconfig_for(kube.service_account_token(kube.create_namespace(), "default"))
    net.ways = {"127.0.0.9": {"dev": "lo"}, "127.0.0.1": {"dev": "ib0"}}
    with pytest.raises(Skipped, match=r"ib0 carries the path to the scheduler at 127\.0\.0\.1"):
        RELOAD.preflight(net.job(kubernetes=KubernetesSettings(kubeconfig=kubeconfig)))


@pytest.mark.parametrize(("rebooted", "value"), [(False, "$(new)"), (True, "old")])
def test_what_was_remembered_is_dropped_by_a_reboot(net, tmp_path, rebooted, value):
    if not rebooted:
        net.host.write("proc/sys/kernel/random/boot_id", Path("/proc/sys/kernel/random/boot_id").read_text())
    (file := tmp_path / "a setting").write_text("old\n")
    subprocess.run(net_scripts.script(net.job(), "set it", net_scripts.WRITE, file, "$(new)").command, check=True)
    assert file.read_text() == f"{value}\n"

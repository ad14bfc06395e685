"""`reload-mellanox` by the installed service, on emulated adapters that the kernel's e1000 drives as `mlx5_core`."""

import re

import pytest

from tests.guest.daemon import PATIENCE, story
from tests.guest.qemu import NICS

FIRST, SECOND, PEER = NICS

ADAPTERS = f"""
set -e
modprobe e1000; modprobe mlx5_core; udevadm settle
port() {{ ls /sys/bus/pci/devices/$1/net; }}
ip link set $(port {FIRST}) name rail0
ip link set $(port {SECOND}) name rail1
ip link set $(port {PEER}) name peer
ip netns add far
ip link set peer netns far
ip -n far address add 10.1.0.1/24 dev peer
ip -n far link set peer up
"""

RAILS = """
set -e
sysctl -q net.ipv4.conf.rail0.arp_ignore=2 net.ipv4.conf.rail1.arp_ignore=1
ip -batch - <<'END'
link set rail0 address 02:00:00:00:00:07 mtu 4200 up
link set rail1 mtu 9000 up
link add link rail0 name a;b$x type vlan id 7 egress-qos-map 0:3 1:5
link set a;b$x mtu 4000 up
link add link rail0 name idle type vlan id 8
address add 10.1.0.7/24 broadcast + dev rail0
address add 10.1.0.8/24 dev rail0 label rail0:1
address add 10.9.0.1 peer 10.9.0.2/32 dev rail0
address add 10.2.0.7/24 dev rail1
address add 10.7.0.7/24 dev a;b$x noprefixroute
address add fd01::7/64 dev rail0
address add fd01::8/64 dev rail0
address add fd02::7/64 dev rail1
link add mgmt up type dummy
address add 192.0.2.7/24 dev mgmt
route add default via 192.0.2.1
route add default via 10.1.0.1 metric 500
route add 10.1.0.0/24 dev rail0 proto kernel scope link src 10.1.0.7 table 101
route add default via 10.1.0.1 table 101 mtu 4000
route add 10.8.0.0/16 via 10.77.0.1 dev rail0 onlink
route add 10.6.0.0/16 via inet6 fd01::1 dev rail0
route add 10.5.0.0/16 via 192.0.2.1 src 10.1.0.8
route add 10.3.0.0/16 nexthop via 10.1.0.1 weight 2 nexthop via 10.2.0.1
route add 10.4.0.0/16 dev rail0
route append 10.4.0.0/16 dev rail1
route add fd03::/64 nexthop via fd01::1 nexthop via fd02::1
rule add from 10.1.0.7 table 101
END
until ip route add fd04::/64 via fd01::1 src fd01::7 table 101; do sleep 1; done
"""

BOND = """
set -e
ip link add bond0 type bond mode active-backup miimon 100
ip link set rail1 master bond0
ip link set rail0 master bond0
ip link set bond0 mtu 4200 up
ip link add link bond0 name bond0.7 up type vlan id 7
ip address add 10.1.0.7/24 dev bond0
ip address add 10.7.0.7/24 dev bond0.7
"""

SCONTROL = """#!/bin/sh
case $* in
*config) echo 'SlurmctldHost[0]        = head(10.20.0.5)' ;;
*nodes*) printf 'NodeName=gpu1\\n   State=IDLE\\n' ;;
esac
"""


@pytest.fixture
def host(daemon):
    daemon.guest.run("systemctl stop smid", timeout=PATIENCE)
    daemon.guest.run(ADAPTERS, timeout=PATIENCE)
    daemon.restart()
    return daemon


def network(guest):
    """What is set, once the links have settled, without the indexes that the kernel gives anew."""
    guest.run("while ip address show up | grep -E 'tentative|NO-CARRIER'; do sleep 1; done")
    shown = guest.run(
        "ip -oneline link; ip -oneline address; ip -4 route show table all; ip -6 route show table all;"
        " grep -r EGRESS /proc/net/vlan; grep . /proc/sys/net/ipv4/conf/*/arp_ignore"
    ).output
    return sorted(re.sub(r"^\d+: ", "", line) for line in shown.splitlines())


def indexes(guest):
    return guest.run("cat /sys/class/net/rail[01]/ifindex").output.split()


def break_firmware(guest):
    guest.printk(f"mlx5_core {FIRST}: mlx5_health_try_recover:339:(pid 7): health recovery failed")


def assert_as_before(daemon, before):
    assert network(daemon.guest) == before
    daemon.guest.run("busybox ping -c 1 -w 20 10.1.0.1")
    assert "restore-failed" not in [event["event"]["action"] for event in daemon.events()]


def test_one_adapter_is_rebound_and_gets_back_all_that_was_set(host, kube, node):
    guest = host.guest
    guest.run(RAILS)
    host.join(kube, node)
    before, (first, second) = network(guest), indexes(guest)
    break_firmware(guest)
    host.until_logged("reload-mellanox worked")
    host.until_logged("back into service")

    assert indexes(guest)[0] != first
    assert indexes(guest)[1] == second
    assert_as_before(host, before)
    assert story(host.events()) == [
        *("node-cordoned", "take-slot done", "drain done", "reload-mellanox done"),
        *("gpu-test skipped", "repair-verified", "node-released"),
    ]


def test_the_driver_is_reloaded_under_a_bond_whose_ports_swap_names(host):
    guest = host.guest
    guest.run(BOND)
    rules = (
        f'SUBSYSTEM=="net", ACTION=="add", KERNELS=="{nic}", NAME="rail{n}"\n' for n, nic in enumerate((SECOND, FIRST))
    )
    guest.put("/etc/udev/rules.d/70-swap.rules", "".join(rules))
    guest.run("udevadm control --reload")
    before, old = network(guest), indexes(guest)
    host.smid("repair reload-module mlx5_core --yes")
    host.until_logged("Reloaded mlx5_core")

    assert set(indexes(guest)).isdisjoint(old)
    assert guest.run(f"ls /sys/bus/pci/devices/{FIRST}/net").output == "rail0"
    assert_as_before(host, before)


def test_a_daemon_killed_with_the_adapter_unbound_puts_it_back(host):
    guest = host.guest
    guest.run(RAILS)
    before, pid = network(guest), host.unit("MainPID")
    break_firmware(guest)
    bound = f"/sys/bus/pci/devices/{FIRST}/driver"
    guest.run(f"while test -e {bound}; do :; done; kill -KILL {pid}; sleep 1; ! test -e {bound}", timeout=PATIENCE)
    # The repair begins afresh, and keeps only what it finds: that is what the new daemon has put back.
    host.until_logged("back into service")

    assert f"Stopped reloading the driver of {FIRST}: smid stopped while it ran" in host.journal()
    assert_as_before(host, before)


def test_an_adapter_beneath_the_way_to_the_controller_is_left_alone(host):
    guest = host.guest
    guest.run(BOND)
    guest.run("ip link add br0 up type bridge; ip link set bond0.7 master br0; ip address add 10.8.0.7/24 dev br0")
    guest.run("ip route add 10.20.0.0/16 via 10.8.0.1 table 9; ip rule add to 10.20.0.0/16 table 9")
    guest.put("/usr/local/bin/scontrol", SCONTROL, 0o755)
    host.restart(node_name="gpu1", slurm={})
    old = indexes(guest)
    host.smid(f"repair reload-module {FIRST} --yes")
    host.until_logged("rail0 carries the path to the scheduler at 10.20.0.5")

    assert indexes(guest) == old
    assert story(host.events()) == ["reload-mellanox skipped"]

"""Fabrics on paper, and the command run as a user runs it."""

import hashlib
import io
import os
import subprocess
import sys
from collections import defaultdict

from smid.fabric.build import from_wiring
from smid.fabric.ibnetdiscover import read_dump

FACTORY = "MT4129 ConnectX7   Mellanox Technologies"


def guid(device):
    return hashlib.sha256(device.encode()).hexdigest()[:16]


class Plan:
    """Devices go by their descriptions, unless `descriptions` gives another."""

    def __init__(self):
        self.switches, self.cables, self.descriptions = set(), [], {}

    def rack(self, name, hosts, rails=2, spines=("spine1", "spine2")):
        for rail in range(rails):
            self.above([f"{name}-rail{rail}"], spines)
            self.cables += [(f"{host} mlx5_{rail}", f"{name}-rail{rail}") for host in hosts]
        return self

    def above(self, lower, upper):
        self.switches |= {*lower, *upper}
        self.cables += [(one, other) for one in lower for other in upper]
        return self

    def move(self, adapter, switch):
        """Unplugs the adapter, and plugs it into `switch` if there is one."""
        self.cables = [cable for cable in self.cables if cable[0] != adapter] + ([(adapter, switch)] if switch else [])
        return self

    def ports(self):
        """For each device: its port, the device at the other end, and that one's port."""
        ports = defaultdict(list)
        for one, other in self.cables:
            near, far = len(ports[one]) + 1, len(ports[other]) + 1
            ports[one].append((near, other, far))
            ports[other].append((far, one, near))
        return ports

    def described(self, device):
        return self.descriptions.get(device, device)

    def dump(self):
        def named(device):
            return f'"{"S" if device in self.switches else "H"}-{guid(device)}"'

        lines = ["#", "# Topology file", "#"]
        for device, ports in sorted(self.ports().items(), key=lambda it: it[0] not in self.switches):
            kind, own = ("Switch", "") if device in self.switches else ("Ca", f"({guid(device)}) ")
            lines += ["", "vendid=0x2c9", f'{kind}\t{len(ports)} {named(device)}\t\t# "{self.described(device)}"']
            for port, peer, far in ports:
                lines.append(f'[{port}]{own}\t{named(peer)}[{far}]\t\t# "{self.described(peer)}" lid 7 4xNDR')
        return "\n".join(lines) + "\n"

    def fabric(self, inventory=None):
        return fabric_of(self.dump().encode(), inventory)


def fabric_of(data, inventory=None):
    return from_wiring(read_dump(io.BytesIO(data), "dump"), inventory or {})


def two_racks():
    return Plan().rack("a", ["a1", "a2", "a3"]).rack("b", ["b1", "b2", "b3"])


def leaves(fabric):
    return {leaf.name: leaf.hosts for leaf in fabric.leaves}


def smid_fabric(*argv, stdin="", env=None):
    env = os.environ | {"SMID_CONFIG": os.devnull} | (env or {})
    command = [sys.executable, "-m", "smid", "fabric", *map(str, argv)]
    return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=120, check=False)


def output(*argv, **options):
    done = smid_fabric(*argv, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def refusal(*argv, **options):
    done = smid_fabric(*argv, **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (3, "", 1), done.stderr
    assert "internal error" not in done.stderr
    return done.stderr

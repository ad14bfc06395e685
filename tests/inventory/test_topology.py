import pytest

from smid.inventory.topology import has_local_nic, link_groups
from smid.model.gpu import DriverState, Gpu, Nvidia, NvLink
from smid.model.pci import Kind, PciDevice
from smid.model.reading import Unknown
from smid.model.snapshot import Nic, Npu, Port, Snapshot


def nvidia(**links):
    """Each GPU with where its links lead; "-" is a link that is down, and "?" one that does not say."""
    gpus = []
    for name, ends in links.items():
        its = (
            NvLink(index=0, up=end != "-", remote={"-": None, "?": None, "*": "switch"}.get(end, end)) for end in ends
        )
        gpus.append(Gpu(pci=name, uuid=name, index=len(gpus), nvlinks=tuple(its)))
    return Nvidia(state=DriverState.OK, gpus=tuple(gpus))


def test_a_switch_joins_every_gpu_that_has_a_link_up():
    assert link_groups(Snapshot(nvidia=nvidia(a="**", b="--", c="*-"))) == {"a": 0, "c": 0}


def test_bridges_join_chains_and_nothing_else():
    groups = link_groups(Snapshot(nvidia=nvidia(a="c", b="e", c="a", d="cf", e="b", f="d", g="-")))
    assert groups == {"a": 0, "b": 1, "c": 0, "d": 0, "e": 1, "f": 0}


def test_links_that_name_no_end_lead_to_the_switch_if_there_is_one():
    switch = PciDevice(address="s", kind=Kind.NVSWITCH)
    assert link_groups(Snapshot(nvidia=nvidia(a="?", b="?"))) == {}
    assert link_groups(Snapshot(nvidia=nvidia(a="?", b="?"), pci=(switch,))) == {"a": 0, "b": 0}


@pytest.mark.parametrize(
    ("name", "to_a_card", "groups"),
    [
        ("910B", 1, "00001111"),
        ("910B3", 1, "00000000"),
        ("910B2C", 1, "0000000011111111"),
        ("Ascend910", 2, "0" * 16),
        ("310P3", 2, "0011"),
    ],
)
def test_ascend_chips_group_as_their_servers_are_wired(name, to_a_card, groups):
    npus = [Npu(pci=f"{n:02}", card=n // to_a_card, chip=n % to_a_card, index=n, name=name) for n in range(len(groups))]
    assert "".join(map(str, link_groups(Snapshot(npus=tuple(npus))).values())) == groups


def test_only_a_working_port_on_the_same_numa_node_is_local():
    numa = {"a": 0, "b": 1, "c": 2, "d": -1, "x": 0, "y": 1, "z": 2}
    pci = tuple(PciDevice(address=name, kind=Kind.GPU, numa=node) for name, node in numa.items())
    up, down = ((Port(number=1, link_layer="InfiniBand", state=state),) for state in ("ACTIVE", "DOWN"))
    nics = tuple(
        Nic(name=name, pci=name, ports=ports) for name, ports in (("x", up), ("y", down), ("z", Unknown("hung")))
    )
    gpus = nvidia(a="", b="", c="", d="")
    assert has_local_nic(Snapshot(nvidia=gpus, pci=pci, nics=nics)) == {"a": True, "b": False, "c": None, "d": None}
    assert set(has_local_nic(Snapshot(nvidia=gpus, pci=pci)).values()) == {None}

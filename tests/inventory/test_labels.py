import random
import re

import pytest
from msgspec.structs import replace

from smid.inventory.labels import inventory_labels, settle
from smid.model.findings import Verdict
from smid.model.gpu import DriverState, Fabric, FabricState, Gpu, Nvidia
from smid.model.reading import Unknown
from smid.model.snapshot import Nic, NumaNode, Sharing, Snapshot
from smid.model.status import GpuStatus

CLUSTER = "7b968a6d-c8aa-45e1-9e07-e1e51be99c31"
JOINED = Fabric(state=FabricState.COMPLETED, cluster_uuid=CLUSTER, clique=1)
GPU = Gpu(pci="a", uuid="GPU-a", index=0, fabric=JOINED, mig=False)
DIVIDED = replace(GPU, mig=True, mig_profiles=("1g.10gb", "1g.10gb", "1g.10gb+me"))


def host(*gpus):
    return Snapshot(
        nvidia=Nvidia(state=DriverState.OK, gpus=gpus),
        numa=(NumaNode(number=0, cpus="0-71"), NumaNode(number=1)),
        nics=(Nic(name="mlx5_0"), Nic(name="mlx5_1", virtual_function=True)),
        sharing=(Sharing.MPS,),
    )


def rows(*verdicts, name="NVIDIA H100 (80GB)"):
    return [GpuStatus(id="a", index=0, pci="a", uuid="GPU-a", name=name, verdict=Verdict(it)) for it in verdicts]


LABELS = {
    "smid.io/gpu.model": "NVIDIA-H100-80GB",
    "smid.io/gpu.count": "2",
    "smid.io/gpu.healthy": "1",
    "smid.io/numa.count": "1",
    "smid.io/rdma.count": "1",
    "smid.io/nvlink-domain": f"{CLUSTER}.1",
    "smid.io/sharing.mps": "true",
    "smid.io/sharing.mig": "true",
    "smid.io/mig.1g.10gb": "2",
    "smid.io/mig.1g.10gb-me": "1",
}


def test_labels_count_what_can_take_work():
    assert inventory_labels(host(GPU, DIVIDED), rows("healthy", "faulty", "unsupported")) == LABELS


@pytest.mark.parametrize(
    "nvidia", [Unknown("hung"), Nvidia(state=DriverState.CLOSED), Nvidia(state=DriverState.TIMEOUT)]
)
def test_what_cannot_be_read_changes_no_label(nvidia):
    blind = Snapshot(nvidia=nvidia, numa=Unknown("hung"), nics=Unknown("hung"), sharing=Unknown("hung"))
    assert settle(inventory_labels(blind, rows("unknown", "unknown")), LABELS) == LABELS
    assert settle(inventory_labels(blind, []), LABELS) == LABELS
    assert settle(inventory_labels(blind, []), {}) == {}


@pytest.mark.parametrize(
    "fabrics", [[replace(JOINED, cluster_uuid=None)], [JOINED, replace(JOINED, clique=2)]], ids=["none", "two"]
)
def test_labels_that_no_longer_hold_go(fabrics):
    labels = inventory_labels(host(*(replace(GPU, fabric=fabric) for fabric in fabrics)), rows("healthy"))
    assert not [key for key in settle(labels, LABELS) if "mig" in key or "domain" in key]


def test_the_domain_stays_while_the_gpus_register_again():
    labels = inventory_labels(host(replace(GPU, fabric=Fabric(state=FabricState.IN_PROGRESS))), rows("healthy"))
    assert settle(labels, LABELS)["smid.io/nvlink-domain"] == f"{CLUSTER}.1"


def test_any_name_gives_valid_keys_and_values():
    dice, valid = random.Random(5), re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
    for _ in range(500):
        name = "".join(dice.choices("aZ9 ._-+/=\n昇", k=dice.choice([1, 5, 62, 200])))
        labels = inventory_labels(host(replace(DIVIDED, mig_profiles=(name,))), rows("healthy", name=name))
        assert all(valid.fullmatch(key.removeprefix("smid.io/")) and valid.fullmatch(it) for key, it in labels.items())

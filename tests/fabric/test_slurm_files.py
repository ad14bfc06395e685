import json
import random
import re

import pytest

from smid.fabric.slurm import hostlist
from tests.fabric.plans import FACTORY, guid, output, refusal, smid_fabric, two_racks
from tests.lab.wait import free_port


def test_a_real_slurm_loads_the_tree_of_the_recorded_fabric(data, slurm):
    dump = data / "ibnetdiscover/topograph/example.out"
    found, closed = json.loads(output("--from", dump, "--json")), free_port()
    nodes = [f"NodeName={it['name']} NodeAddr=127.0.0.1 Port={closed} State=CLOUD" for it in found["nodes"]]
    slurm.stop_controller()
    slurm.config.write_text("\n".join(["TopologyPlugin=topology/tree", *nodes, slurm.config.read_text()]))
    slurm.config.with_name("topology.conf").write_text(output("--from", dump, "--format", "slurm-tree"))
    slurm.start_controller()

    shown = re.findall(r"SwitchName=(\S+) Level=(\d+) .*?Nodes=(\S+)", slurm.run("scontrol", "show", "topology"))
    loaded = {name: (level, set(slurm.run("scontrol", "show", "hostnames", it).split())) for name, level, it in shown}
    expected = {leaf["name"]: ("0", set(leaf["hosts"])) for leaf in found["leaves"]}
    assert loaded == expected | {found["spines"][0]["name"]: ("1", {it["name"] for it in found["nodes"]})}


def test_slurm_expands_a_hostlist_to_the_same_hosts(slurm):
    rng = random.Random(2)
    names = {"login", "x" + "9" * 12, "n1.site", "n2.site", "7", "8"}
    for _ in range(400):
        names.add(f"{rng.choice(['gpu', 'r1-n', '10.0.0.'])}{rng.randrange(120):0{rng.randint(1, 3)}}")
    assert sorted(slurm.run("scontrol", "show", "hostnames", hostlist(names)).split()) == sorted(names)


def test_a_hostlist_folds_runs():
    assert hostlist(["gpu07", "gpu01", "gpu02", "gpu03", "login"]) == "gpu[01-03,07],login"


def test_each_nvlink_domain_is_a_block_and_a_cluster_file_can_give_guids(tmp_path):
    plan, cluster = two_racks(), tmp_path / "cluster.json"
    plan.descriptions = {"a3 mlx5_0": FACTORY, "a3 mlx5_1": FACTORY}
    nodes = [{"name": it, "gpus": 4, "nvlink_domain": f"{it[0]}c0ffee.1"} for it in ("b1", "b2", "a1", "a2", "a3")]
    nodes[-1]["guids"] = [f"0x{guid('a3 mlx5_0').upper()}", guid("a3 mlx5_1")]
    cluster.write_text(json.dumps({"nodes": nodes}))
    done = smid_fabric("--from", "-", "--cluster", cluster, "--format", "slurm-block", stdin=plan.dump())
    assert done.stdout.splitlines()[1:] == [
        "BlockName=ac0ffee.1 Nodes=a[1-3]",
        "BlockName=bc0ffee.1 Nodes=b[1-2]",
        "BlockSizes=2",
    ]
    version, left_out = done.stderr.splitlines()
    assert "24.05" in version and "24.05" in done.stdout.splitlines()[0]
    assert left_out == "In no NVLink domain, so in no block: b3."


def test_blocks_are_not_made_up_without_nvlink_domains():
    assert "NVLink" in refusal("--from", "-", "--format", "slurm-block", stdin=two_racks().dump())


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([{"name": "n1\nSwitchName=x", "leaf": "l"}], "no host name"),
        ([{"name": "n1"}, {"name": "n1"}], "twice"),
        ([{"name": "n1", "guids": ["mlx5_0"]}], "no GUID"),
        ([{"leaf": "l"}], "no cluster file"),
        ([{"name": "n1"}], "no node is labelled"),
    ],
)
def test_a_bad_cluster_file_is_refused_in_one_line(nodes, message):
    assert message in refusal("--cluster", "-", "--format", "slurm-tree", stdin=json.dumps({"nodes": nodes}))

"""A misspelt key in a cluster file, as `smid fabric` and `smid place` each meet it."""

import io
import json

import pytest

from smid.fabric.inventory import from_file
from smid.model.cluster_file import NODE_KEYS
from smid.model.errors import SmidError
from smid.placement.files import _NodeEntry, read_cluster, read_line
from tests.fabric.plans import refusal, smid_fabric

NODE = {"name": "n1", "gpus": 1, "cpu_milli": 1000, "memory_mib": 1000}
both = pytest.mark.parametrize("read", [from_file, read_cluster])


def saved(cluster):
    return io.BytesIO(json.dumps(cluster).encode())


def test_the_keys_are_those_that_placement_reads():
    assert sorted(NODE_KEYS) == sorted(_NodeEntry.__struct_fields__)


@both
@pytest.mark.parametrize("key", NODE_KEYS)
def test_each_slip_in_a_nodes_key_is_named_with_the_right_key(read, key):
    for slip in {key.upper(), key.replace("_", "-"), key[:-1], f"{key}s", key[1] + key[0] + key[2:]} - {key}:
        with pytest.raises(SmidError) as error:
            read(saved({"nodes": [NODE, {slip: "x"}]}), "file", print)
        assert str(error.value) == f"file: unknown field `{slip}` in nodes[1] (did you mean `{key}`?)"


@both
@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"Nodes": [NODE]}, "unknown field `Nodes` .did you mean `nodes`"),
        ({"nodes": [NODE | {"laef": "a", "spines": "b"}]}, "mean `leaf`.*mean `spine`"),
        ({"nodes": [NODE | {"zzz\x1b": 1}]}, r"`zzz\\x1b` in nodes.0. .the fields are name, gpus"),
    ],
)
def test_unknown_keys_are_refused_together(read, cluster, message):
    with pytest.raises(SmidError, match=message):
        read(saved(cluster), "file", print)


@both
def test_within_vitals_an_unknown_key_is_a_warning_given_once(read):
    vitals, warnings = {"fault": 1, "gpus": [{"link-group": 0}]}, []
    nodes = [NODE | {"name": name, "vitals": vitals} for name in ("n1", "n2")]
    assert len(read(saved({"nodes": nodes}), "file", warnings.append)) == 2
    assert warnings == [
        "file: ignoring the unknown field `fault` in nodes[0].vitals (did you mean `faults`?)",
        "file: ignoring the unknown field `link-group` in nodes[0].vitals.gpus[0] (did you mean `link_group`?)",
    ]


def test_a_slip_in_a_jobs_key_is_named_with_the_right_key():
    with pytest.raises(SmidError, match=r"unknown field `gpu` .did you mean `gpus`"):
        read_line(b'{"name": "a", "gpu": 1}')


def test_the_command_refuses_and_warns_on_standard_error():
    node = {"name": "n1", "leaf": "a"}
    assert "`nvlink_domain`" in refusal("--cluster", "-", stdin=json.dumps({"nodes": [node | {"nvlink-domain": "r"}]}))
    done = smid_fabric("--cluster", "-", "--json", stdin=json.dumps({"nodes": [node | {"vitals": {"guid": []}}]}))
    assert (done.returncode, "`guids`" in done.stderr, json.loads(done.stdout)["nodes"][0]["name"]) == (0, True, "n1")

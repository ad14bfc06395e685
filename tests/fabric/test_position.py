import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smid.model.position import Position, label_value, position_of

AWS = "topology.k8s.aws/network-node-layer-"


@pytest.mark.parametrize(
    "labels",
    [
        {"smid.io/leaf": "l", "smid.io/spine": "s", "smid.io/nvlink-domain": "d", "nvidia.com/gpu.clique": "x"},
        {
            "fabric.topograph.run/tier-0": "l",
            "fabric.topograph.run/tier-1": "s",
            "accelerator.topograph.run/domain": "d",
        },
        {
            f"network.topology.nvidia.com/{key}": value
            for key, value in {"leaf": "l", "spine": "s", "accelerator": "d"}.items()
        },
        {f"{AWS}1": "x", f"{AWS}2": "s", f"{AWS}3": "l", "nvidia.com/gpu.clique": "d"},
        {f"{AWS}2": "x", f"{AWS}3": "s", f"{AWS}4": "l", "nvidia.com/gpu.clique": "d"},
        {
            "cloud.google.com/gce-topology-block": "s",
            "cloud.google.com/gce-topology-subblock": "l",
            "nvidia.com/gpu.clique": "d",
        },
    ],
)
def test_each_tools_labels_give_the_position(labels):
    assert position_of(labels) == Position("l", "s", "d")


def test_smids_leaf_wins_and_is_not_put_under_another_tools_spine():
    assert position_of({"smid.io/leaf": "ours", f"{AWS}3": "l", f"{AWS}2": "s"}) == Position("ours")


def test_empty_values_and_the_all_zero_cluster_say_nothing():
    labels = {"smid.io/leaf": "", "nvidia.com/gpu.clique": "00000000-0000-0000-0000-000000000000.0"}
    assert position_of(labels) == Position()


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None)
@given(st.text(max_size=200) | st.text("aZ0._- ", min_size=55, max_size=80))
def test_any_text_gives_a_valid_label_value_that_then_stays(text):
    value = label_value(text)
    assert re.fullmatch(r"([A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?)?", value)
    assert label_value(value) == value
    assert bool(value) == bool(text)


def test_long_values_that_differ_at_the_end_stay_different():
    assert label_value("x" * 70 + "1") != label_value("x" * 70 + "2")

"""Where a node sits in the network, read from its labels."""

import re
from collections.abc import Mapping

import msgspec

LEAF = "smid.io/leaf"
SPINE = "smid.io/spine"
NVLINK_DOMAIN = "smid.io/nvlink-domain"

# (leaf, spine), by precedence.
_SWITCHES = (
    (LEAF, SPINE),
    ("fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"),
    ("network.topology.nvidia.com/leaf", "network.topology.nvidia.com/spine"),  # Topograph before 1.0
    ("topology.k8s.aws/network-node-layer-4", "topology.k8s.aws/network-node-layer-3"),  # the last layer is the leaf
    ("topology.k8s.aws/network-node-layer-3", "topology.k8s.aws/network-node-layer-2"),
    ("cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"),
)
_DOMAINS = (
    NVLINK_DOMAIN,
    "accelerator.topograph.run/domain",
    "network.topology.nvidia.com/accelerator",
    "nvidia.com/gpu.clique",
)
_NO_DOMAIN = "00000000-0000-0000-0000-000000000000"  # the cluster UUID of every GPU outside a multi-node domain
_LONGEST = 63


class Position(msgspec.Struct, frozen=True):
    leaf: str | None = None
    spine: str | None = None
    nvlink_domain: str | None = None


def position_of(labels: Mapping[str, str]) -> Position:
    """smid's own labels come first, then Topograph's, GPU Feature Discovery's and the clouds'."""
    leaf, spine = switch_keys(labels) or (LEAF, SPINE)
    domain = domain_key(labels)
    return Position(labels.get(leaf) or None, labels.get(spine) or None, labels[domain] if domain else None)


def switch_keys(labels: Mapping[str, str]) -> tuple[str, str] | None:
    """The keys that name this node's leaf and spine. Both are one tool's, since two tools' trees need not agree."""
    return next((keys for keys in _SWITCHES if labels.get(keys[0])), None)


def domain_key(labels: Mapping[str, str]) -> str | None:
    """The key that names this node's NVLink domain."""
    return next((key for key in _DOMAINS if labels.get(key) and not labels[key].startswith(_NO_DOMAIN)), None)


def label_value(text: str) -> str:
    """A valid Kubernetes label value: `NVIDIA H100 (80GB)` gives `NVIDIA-H100-80GB`. A valid one is kept as it is.

    Text that is too long, or of which nothing is left, gets a digest, so that different texts stay different.
    """
    value = re.sub(r"[^A-Za-z0-9._-]+", "-", text).strip("-._")
    if len(value) <= _LONGEST and (value or not text):
        return value
    import hashlib  # OpenSSL is slow to load, and `smid` at a prompt needs none

    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{value[: _LONGEST - 9]}-{digest}".lstrip("-")

"""The traces that Kubernetes operators leave on the host."""

from ..model.snapshot import Operators
from . import sysfs
from .root import Root


def read_operators(root: Root) -> Operators:
    return Operators(
        rdma_container=sysfs.exists(f"{root.path}/run/mellanox/drivers"),
        dra=sysfs.exists(f"{root.path}/var/lib/kubelet/plugins/gpu.nvidia.com"),
    )

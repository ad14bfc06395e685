"""The node's verdict and heartbeat in Slurm, for `smid fleet`."""

from ..cluster.slurm.cluster import SlurmCluster
from ..cluster.slurm.note import Note
from ..model.status import Status
from .base import Output


class SlurmOutput(Output):
    name = "slurm"
    period = 10  # to hear of a write that was refused

    def __init__(self, cluster: SlurmCluster) -> None:
        super().__init__()
        self._cluster = cluster

    def converge(self, status: Status) -> None:
        self._cluster.publish(Note.of(status))

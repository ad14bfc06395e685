"""When a missing driver, link or service is normal: while the host starts, and while a container rebuilds a driver."""

from typing import NamedTuple

from ..model.baseline import DRIVER_CONTAINER, RDMA_CONTAINER, Baseline
from ..model.findings import Reason
from ..model.gpu import DriverState, Nvidia
from ..model.reading import value_or
from ..model.snapshot import Snapshot
from ..model.state import Rebuild

_BUILD = 1800  # seconds for which a driver container may fetch and compile


class _Driver(NamedTuple):
    name: str
    modules: frozenset[str]
    effects: frozenset[str]  # of its absence


_DRIVERS = {
    DRIVER_CONTAINER: _Driver("NVIDIA", frozenset({"nvidia"}), frozenset({"driver-down", "gpu-down", "fabric-down"})),
    RDMA_CONTAINER: _Driver(
        "Mellanox", frozenset({"mlx5_core", "mlx5_ib", "ib_core"}), frozenset({"rdma-down", "port-down"})
    ),
}


def _unmounted(snapshot: Snapshot) -> bool:
    """A driver container's files and services go before its modules do."""
    nvidia = snapshot.nvidia
    return isinstance(nvidia, Nvidia) and nvidia.state is not DriverState.CLOSED and not nvidia.containerized


def _away(snapshot: Snapshot, baseline: Baseline) -> dict[str, bool]:
    """Whether each container's driver is away, if that can be told."""
    if (modules := value_or(snapshot.modules, None)) is None:
        return {}
    gone = baseline.modules - {module.name for module in modules}
    away = {container: bool(gone & driver.modules) for container, driver in _DRIVERS.items()}
    away[DRIVER_CONTAINER] |= _unmounted(snapshot)
    return {container: is_away and container in baseline.services for container, is_away in away.items()}


class Grace:
    """As of one snapshot. Brings `rebuilds` up to date."""

    def __init__(
        self, seconds: float, rebuilds: dict[str, Rebuild], snapshot: Snapshot, baseline: Baseline, clock: float
    ) -> None:
        self._seconds = seconds
        self._uptime = snapshot.machine.uptime
        self._clock = clock
        for container, away in _away(snapshot, baseline).items():
            if away:
                rebuilds.setdefault(container, Rebuild(clock)).returned = None
            elif rebuild := rebuilds.get(container):
                rebuild.returned = clock if rebuild.returned is None else rebuild.returned
                if clock - rebuild.returned >= seconds:
                    del rebuilds[container]
        rebuild = rebuilds.get(DRIVER_CONTAINER)
        if rebuild and clock - rebuild.began >= _BUILD and snapshot.gpus and _unmounted(snapshot):
            baseline.services.discard(DRIVER_CONTAINER)  # the host's own driver has taken over
        # Once it is back, links train and services start as they do after a boot.
        self._rebuilt = [
            _DRIVERS[container]
            for container, rebuild in rebuilds.items()
            if (clock if rebuild.returned is None else rebuild.returned) - rebuild.began < _BUILD
        ]

    @property
    def links_train(self) -> bool:
        return bool(self._rebuilt) or (self._uptime is not None and self._uptime < self._seconds)

    def excuse(self, reason: Reason, since: float) -> str:
        """What is going on that makes this reason normal, if anything."""
        if not reason.boot_grace:
            return ""
        for driver in self._rebuilt:
            if not driver.effects.isdisjoint((reason.effect, *reason.symptom_of)):
                return f"a container brings up the {driver.name} driver"
        starting = self._uptime is not None and max(self._uptime, self._clock - since) < self._seconds
        return "the host is starting" if starting else ""

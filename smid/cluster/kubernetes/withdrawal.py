"""Takes single GPUs out of service with DeviceTaintRules, and keeps the Node's record of them true."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from ..base import ClusterError
from . import marks
from .api import Api, Object
from .device_rules import DeviceRules, device_of, gpu_of, owner_of, selector
from .dra import Device, Dra
from .node_cache import NodeCache
from .watch import Follower

log = logging.getLogger(__name__)

Update = Callable[[Callable[[Object], Object | None]], Object]


class Withdrawal:
    """Its caller holds the cache's lock."""

    def __init__(self, api: Api, name: str, dra: Dra, update: Update) -> None:
        self.rules = DeviceRules(api)
        self._name = name
        self._dra = dra
        self._update = update
        self._asked = False

    def prepare(self, node: Object, afresh: bool = False) -> None:
        """Learn whether the cluster serves rules ahead of any fault, so that no cordon waits for a no."""
        if (afresh or not self._asked) and not marks.has_device_plugin(node):
            self._asked = True
            with suppress(ClusterError):
                self.rules.list(self._name)

    def withdraw(self, node: Object, gpus: tuple[str, ...], why: str) -> bool:
        """Whether these GPUs now have rules, beside those that were withdrawn before."""
        # A device plugin would hand the GPU out whatever a rule says.
        if not gpus or marks.closed(node) or marks.has_device_plugin(node):
            return False
        before = marks.withdrawn(node)
        if not (new := set(gpus) - set(before)):
            return True
        try:
            devices = self._devices() if self.rules.path else {}
            if not new <= devices.keys():
                return False
            self._place(node, self._own(node), {*before, *new}, devices, why)
        except ClusterError as error:
            log.warning("cannot withdraw single GPUs, so the whole node is tainted: %s", error)
            return False
        return True

    def check(self, node: Object) -> None:
        """Follow what has become of the rules, and of the names that they go by."""
        if not (gpus := set(marks.withdrawn(node))):
            return
        rules, why = self._own(node), marks.why(node)
        if not self.rules.path or marks.has_device_plugin(node):  # rules no longer keep work off
            self._update(lambda now: marks.take_out(now, why, no_slot=marks.no_slot(now)) if marks.ours(now) else None)
        elif not gpus <= set(map(gpu_of, rules)):
            self._update(marks.end_withdrawal)
        else:
            self._place(node, rules, gpus, self._devices(), why)

    def leftovers(self, node: Object) -> list[Object]:
        """The node's rules. It costs no request where there can be none."""
        return self._own(node) if self.rules.path or marks.WITHDRAWN in marks.annotations_of(node) else []

    def _own(self, node: Object) -> list[Object]:
        listing, uid = self.rules.list(self._name), node["metadata"]["uid"]
        return [rule for rule in listing.items if owner_of(rule).get("uid") == uid] if listing else []

    def _devices(self) -> dict[str, Device]:
        """By UUID, the GPUs that one rule covers."""
        devices = self._dra.devices()
        gpus = [device.gpu for device in devices]
        return {it.gpu: it for it in devices if it.whole and it.pool == self._name and gpus.count(it.gpu) == 1}

    def _place(self, node: Object, rules: list[Object], gpus: set[str], devices: dict[str, Device], why: str) -> None:
        """The driver names devices by number, and after a reboot a GPU may have another."""
        placed = {(gpu_of(rule), device_of(rule)) for rule in rules}
        for gpu in sorted(gpus & devices.keys()):
            if (gpu, devices[gpu].name) not in placed:
                self.rules.create(node, devices[gpu], why)
        for rule in rules:
            gpu = gpu_of(rule)
            if gpu not in gpus or (gpu in devices and devices[gpu].name != device_of(rule)):
                self.rules.delete(rule)


class RuleFollower(Follower):
    """Watches the node's rules, but only while a GPU is withdrawn."""

    def __init__(self, api: Api, cache: NodeCache, withdrawal: Withdrawal) -> None:
        super().__init__(api, "", labelSelector=selector(cache.name))
        self._cache = cache
        self._withdrawal = withdrawal
        self._stop: threading.Event | None = None

    def start_or_stop(self) -> None:
        cache = self._cache
        needed = cache.watched and not cache.missing and cache.node and marks.withdrawn(cache.node)
        if needed and not self._stop:
            self._stop = threading.Event()
            threading.Thread(target=self.follow, args=[self._stop], name="kube-rules", daemon=True).start()
        elif self._stop and not needed:
            self._stop.set()
            self._stop = None

    def sync(self) -> str:
        with self._cache.changing():
            listing = self._withdrawal.rules.list(self._cache.name)
            self._path = self._withdrawal.rules.path
        if listing is None:
            self.connected()
            raise ClusterError("the cluster no longer serves DeviceTaintRules")
        return listing.version

    def changed(self, found: Object, deleted: bool) -> None:
        if deleted:  # the stream runs behind smid's own deletions, so it only prompts a fresh look
            self.connected()

    def connected(self) -> None:
        with self._cache.changing():
            if self._cache.node and self._cache.watched and not self._cache.missing:
                self._withdrawal.check(self._cache.node)

    def failed(self, error: ClusterError) -> float:
        """The rules stand meanwhile, and the Node's follower tells of an outage."""
        return 0

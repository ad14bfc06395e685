"""As much of Kubernetes' API server as smid's marks and slots need, in memory. It knows nothing of budgets."""

import itertools

from smid.cluster.base import ClusterError
from smid.cluster.kubernetes.api import NODES, ApiRefusal, Listing


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    new = old | {key: merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in new.items() if value is not None}


class MemoryApi:
    def __init__(self, clock):
        self.outage = ""
        self.nodes, self.leases = {}, {}
        self._clock = clock
        self._numbers = map(str, itertools.count(1))

    def create_node(self, name):
        """The old one's Leases go with it."""
        self.leases = {
            key: lease
            for key, lease in self.leases.items()
            if all(owner["name"] != name for owner in lease["metadata"].get("ownerReferences", ()))
        }
        self.nodes[name] = self._stamped({"metadata": {"name": name, "uid": next(self._numbers)}, "spec": {}})

    def patch_node(self, name, patch, manager):
        """Only the owner of the cordon flag is tracked, and smid alone writes annotations."""
        old = self.nodes[name]
        node = self._stamped(merged(old, patch))
        if node["spec"].get("unschedulable") != old["spec"].get("unschedulable"):
            owned = {"f:spec": {"f:unschedulable": {}}}
            if manager == "smid":
                owned["f:metadata"] = {"f:annotations": {"f:smid.io/cordon": {}}}
            flagged = node["spec"].get("unschedulable")
            node["metadata"]["managedFields"] = [{"manager": manager, "fieldsV1": owned}] if flagged else []
        self.nodes[name] = node
        return node

    def call(self, method, path, body=None, content_type=""):
        self._reach(path)
        name = body["metadata"]["name"] if method == "POST" else path.rpartition("/")[2]
        if path.startswith(NODES):
            return self.patch_node(name, body, "smid") if method == "PATCH" else self.nodes[name]
        old = self.leases.get(name)
        if method == "POST" and old:
            raise ApiRefusal(409, "it exists")
        if method != "POST" and not old:
            raise ApiRefusal(404, "not found")
        if method == "DELETE":
            return self.leases.pop(name)
        self.leases[name] = self._stamped(merged(body, {"metadata": {"uid": next(self._numbers)}}))
        return self.leases[name]

    def list(self, path, accept="", **query):
        self._reach(path)
        return Listing(list(self.leases.values()), {}, self._clock())

    def _reach(self, path):
        if self.outage:
            raise ClusterError(self.outage)
        if not path.startswith(NODES) and "/leases" not in path:
            raise ApiRefusal(404, "not found")

    def _stamped(self, found):
        return merged(found, {"metadata": {"resourceVersion": next(self._numbers)}})

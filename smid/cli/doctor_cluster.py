"""`smid doctor`: whether the scheduler knows this node, and lets smid do what its mode needs."""

from typing import NamedTuple

from ..cluster.base import ClusterError
from ..cluster.slurm.scontrol import PAUSE, Control
from ..model.node import NodeView
from ..model.settings import KubernetesSettings, Mode, SlurmSettings
from ..model.text import listed
from .doctor_case import Case, Grade, Item

_OWN = "<smid's namespace>"
_APPLY = "Apply this version's deploy/rbac.yaml, or upgrade the chart."


class Need(NamedTuple):
    verbs: str
    resource: str  # as kubectl takes it: leases.coordination.k8s.io, nodes/status
    purpose: str
    mode: Mode = Mode.OBSERVE  # the first that needs it
    namespace: str = ""
    name: str = ""
    vital: bool = True


# A test holds this to deploy/rbac.yaml.
NEEDS = (
    Need("get list watch patch", "nodes", "follow and mark its node"),
    Need("patch", "nodes/status", "publish conditions"),
    Need("create", "events", "record events"),
    Need("list create patch", "leases.coordination.k8s.io", "send heartbeats", namespace=_OWN),
    Need("update delete", "leases.coordination.k8s.io", "keep the budget", Mode.CORDON, _OWN),
    Need("list watch", "configmaps", "see the cluster-wide switch", namespace=_OWN, name=PAUSE),
    Need("get", "leases.coordination.k8s.io", "check the kubelet", namespace="kube-node-lease", vital=False),
    Need("list watch create delete", "podtemplates", "answer --node", namespace=_OWN, vital=False),
    Need("list", "pods", "see the node's work"),
    Need("create", "pods/eviction", "drain", Mode.REPAIR),
    Need("list", "resourceslices.resource.k8s.io", "find GPUs under DRA", vital=False),
    Need("get", "resourceclaims.resource.k8s.io", "spare other GPUs' pods", Mode.REPAIR, vital=False),
    Need("list watch create delete", "devicetaintrules.resource.k8s.io", "withdraw one GPU", Mode.CORDON, vital=False),
)


def scheduler(case: Case) -> tuple[list[Item], NodeView]:
    """With the node as the scheduler sees it, as far as that is known."""
    settings, problem = case.settings, case.status.problems.get("scheduler", "")
    if not (settings.kubernetes or settings.slurm):
        grade = Grade.NOTE if settings.mode is Mode.OBSERVE or settings.repair.standalone else Grade.WARNING
        mend = "" if settings.repair.standalone else "Add [kubernetes] or [slurm] to the settings."
        return [Item("scheduler", grade, "none is set, so nothing keeps work off a broken node", mend)], NodeView()
    name = "Kubernetes" if settings.kubernetes else "Slurm"
    setting = "kubernetes.kubeconfig" if settings.kubernetes else "slurm.scontrol"
    mend = f"Check {setting} and node_name, and that {name} is up."
    items = [Item(name, Grade.FAILING, f"the daemon: {problem}", mend)] if problem else []
    try:
        if settings.kubernetes:
            permissions, view = _kubernetes(case, settings.kubernetes)
        else:
            permissions, view = _slurm(case, settings.slurm or SlurmSettings())
    except ClusterError as error:
        if case.has_daemon and not problem:  # it has credentials, or an environment, that this shell lacks
            unasked = Item("permissions", Grade.UNKNOWN, str(error), "Run `smid doctor` as the daemon runs.")
            return [Item(name, Grade.OK, "the daemon reaches it"), unasked], NodeView()
        return items or [case.trouble(name, str(error), mend)], NodeView()
    if view.problem:
        items = items or [Item(name, Grade.FAILING, view.problem, mend)]
    return [*(items or [Item(name, Grade.OK, f"knows the node {settings.node_name}")]), *permissions], view


def _slurm(case: Case, slurm: SlurmSettings) -> tuple[list[Item], NodeView]:
    control = Control(slurm.scontrol, case.settings.node_name)
    node = control.node()
    view = NodeView(ours=node.ours, theirs=node.theirs, switched_off=control.paused())
    if case.has_daemon and not case.privileged:  # the daemon's own writes tell, as the output `slurm`
        return [], view
    if refusal := control.why_no_updates():
        mend = "Run smid as root, or as a user whose AdminLevel in Slurm is Administrator."
        return [case.trouble("permissions", f"may not update nodes: {refusal}", mend)], view
    return [Item("permissions", Grade.OK, "scontrol may update nodes")], view


def _kubernetes(case: Case, kubernetes: KubernetesSettings) -> tuple[list[Item], NodeView]:
    from ..cluster.kubernetes import marks
    from ..cluster.kubernetes.api import MERGE, NODES, Api, ApiRefusal, ignoring

    api, name = Api(kubernetes.kubeconfig), case.settings.node_name.lower()

    def may(verb: str, need: Need) -> bool:
        resource, _, subresource = need.resource.partition("/")
        resource, _, group = resource.partition(".")
        namespace = kubernetes.namespace if need.namespace == _OWN else need.namespace
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        asked |= {"namespace": namespace, "name": name if resource == "nodes" else need.name}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return api.call("POST", path, {"spec": {"resourceAttributes": asked}}).get("status", {}).get("allowed") is True

    denied = {need: verbs for need in NEEDS if (verbs := [verb for verb in need.verbs.split() if not may(verb, need)])}
    items, paused = _permissions(denied, case.settings.mode), False
    with ignoring(403):
        path = f"/api/v1/namespaces/{kubernetes.namespace}/configmaps"
        paused = bool(api.list(path, fieldSelector=f"metadata.name={PAUSE}").items)
    try:
        # No access review asks the admission policy, which wants a token that is bound to this node.
        node = api.call("PATCH", f"{NODES}/{name}?dryRun=All", {}, MERGE)
    except ApiRefusal as error:
        if error.status == 404:
            return items, NodeView(problem=f"it has no Node {name}")
        if NEEDS[0] not in denied:
            mend = "Use the token of smid's pod on this node, or one that is bound to this Node."
            items = [item for item in items if item.status is not Grade.OK]
            items.append(Item("permissions", Grade.FAILING, f"may not change its Node: {error}", mend))
        return items, NodeView(switched_off=paused)
    return items, NodeView(theirs=marks.theirs(node), flagged=marks.flagged(node), switched_off=paused)


def _permissions(denied: dict[Need, list[str]], mode: Mode) -> list[Item]:
    lacking: dict[Grade, list[str]] = {}
    for need, verbs in denied.items():
        later = list(Mode).index(need.mode) > list(Mode).index(mode)
        grade = Grade.NOTE if later else Grade.FAILING if need.vital else Grade.WARNING
        purpose = f"to {need.purpose}" + (f" in mode {need.mode}" if later else "")
        lacking.setdefault(grade, []).append(f"{listed(verbs)} {need.resource.partition('.')[0]} ({purpose})")
    items = [Item("permissions", grade, f"may not {'; '.join(words)}", _APPLY) for grade, words in lacking.items()]
    if lacking.keys() <= {Grade.NOTE}:
        items.insert(0, Item("permissions", Grade.OK, f"has all that mode {mode} needs"))
    return items

"""From the settings to the parts of a daemon. Heavy libraries are imported only for the parts in use."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from ..cluster.base import Cluster
from ..cluster.standalone import Standalone
from ..extensions.remediations import load_remediations
from ..health.catalog import Catalog
from ..host.base import AnyHost
from ..host.local import LocalHost
from ..host.processes.uses import no_tenant
from ..host.root import Root
from ..model.settings import Settings
from ..model.state import State
from ..outputs.base import Output
from ..repair.remediation import Remediation
from ..store.database import Store
from ..store.outbox import Outbox

if TYPE_CHECKING:
    from ..cluster.kubernetes.cluster import KubernetesCluster


@dataclass(frozen=True)
class Parts:
    """What a simulation replaces."""

    host: AnyHost
    cluster: Cluster
    remedies: Mapping[str, Remediation]


def cluster_of(settings: Settings, cordoned: bool = False) -> Cluster:
    if settings.kubernetes:
        from ..cluster.kubernetes.api import Api
        from ..cluster.kubernetes.cluster import KubernetesCluster

        return KubernetesCluster(settings, Api(settings.kubernetes.kubeconfig, read_apart=True))
    if settings.slurm:
        from ..cluster.slurm.cluster import SlurmCluster

        return SlurmCluster(settings)
    return Standalone(Root(settings.host.root), cordoned)


def real_parts(catalog: Catalog, state: State) -> Parts:
    settings = catalog.settings
    cluster = cluster_of(settings, cordoned=state.repair.out_as is not None)
    kubernetes = kubernetes_of(settings, cluster)
    host = LocalHost(settings.host, cluster.report, settings.expect, kubernetes.tenants.of if kubernetes else no_tenant)
    return Parts(host, cluster, load_remediations(settings))


def kubernetes_of(settings: Settings, cluster: Cluster) -> "KubernetesCluster | None":
    """For what only Kubernetes can do."""
    return cast("KubernetesCluster", cluster) if settings.kubernetes else None


def outputs_of(settings: Settings, cluster: Cluster, store: Store, counters: Counter[str]) -> list[Output]:
    outputs: list[Output] = []
    outboxes: dict[str, Outbox] = {}

    def outbox(name: str) -> Outbox:
        return outboxes.setdefault(name, Outbox(store, name))

    if kubernetes := kubernetes_of(settings, cluster):
        from ..outputs.kubernetes.output import KubernetesOutput

        outputs.append(KubernetesOutput(kubernetes, outbox("kubernetes")))
    if settings.slurm:
        from ..cluster.slurm.cluster import SlurmCluster
        from ..outputs.slurm import SlurmOutput

        assert isinstance(cluster, SlurmCluster)
        outputs.append(SlurmOutput(cluster))
    if settings.elasticsearch:
        from ..outputs.elasticsearch.output import ElasticsearchOutput

        outputs.append(
            ElasticsearchOutput(settings.elasticsearch, outbox("elasticsearch"), settings.state_dir, counters)
        )
    if settings.alerts:
        from ..outputs.alerts.outputs import alert_outputs

        outputs += alert_outputs(settings, outbox)
    if settings.nfd:
        from ..outputs.nfd import NfdOutput

        outputs.append(NfdOutput(settings))
    if settings.metrics.listen:
        from ..outputs.prometheus import MetricsOutput

        outputs.append(MetricsOutput(settings.metrics, outboxes, counters))
    store.serve(outboxes)
    return outputs

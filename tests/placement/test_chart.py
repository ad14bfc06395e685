"""The scorer's part of the Helm chart."""

import pytest

from tests.deploy.test_helm import rendered

pytestmark = pytest.mark.lab


def scorers(*argv):
    return {it["kind"]: it for it in rendered(*argv) if it["metadata"]["name"].startswith("smid-scorer")}


def test_a_standby_runs_elsewhere_and_a_scheduler_stays_with_one_replica_until_that_hangs():
    made = scorers()
    deployment = made["Deployment"]["spec"]
    assert (deployment["replicas"], deployment["strategy"]["rollingUpdate"]["maxUnavailable"]) == (2, 0)
    assert made["Service"]["spec"]["sessionAffinity"] == "ClientIP"
    assert made["PodDisruptionBudget"]["spec"]["selector"] == deployment["selector"]
    pod = deployment["template"]["spec"]
    (apart,) = pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    assert apart["podAffinityTerm"]["labelSelector"] == deployment["selector"]
    probes = [pod["containers"][0][f"{kind}Probe"] for kind in ("readiness", "liveness")]
    assert [it["httpGet"]["path"] for it in probes] == ["/readyz", "/healthz"]
    assert pod["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"] > 0
    assert scorers("--set=scorer.tlsSecret=a,scorer.verifyClients=true")["Deployment"]["spec"]["minReadySeconds"] > 60
    assert scorers("--set=scorer.replicas=1")["Deployment"]["spec"]["replicas"] == 1


def test_without_the_policy_that_confines_it_the_scorer_may_only_read():
    made = scorers("--set=admissionPolicy=false")
    assert "ValidatingAdmissionPolicy" not in made
    rules = made["ClusterRole"]["rules"] + made["Role"]["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}

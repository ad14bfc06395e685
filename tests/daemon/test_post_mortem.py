"""Why did this node leave service, and whose job died?"""

import json
import uuid

import msgspec

from smid.inventory.usage import Usages
from smid.model.gpu import DriverState, Gpu, Nvidia
from smid.model.reading import Unknown
from smid.model.snapshot import Snapshot, Use
from smid.model.vitals import ANNOTATION, Vitals
from tests.lab.wait import until


def run_pod(smid, name, gpu, **load):
    cgroup = smid.tree.add_pod(name, smid.nvml.uuid(gpu))
    pid = smid.tree.add_gpu_process("python3", f"nvidia{gpu}", cgroup=cgroup)
    smid.nvml.set(gpu, pids=[pid], **load)


def test_the_cli_the_report_and_the_search_engine_all_answer(smid, kube, search):
    node = smid.join(kube)
    kube.patch_node(node, {"metadata": {"labels": {"smid.io/leaf": "su3"}}})
    smid.configure(elasticsearch={"url": search.url, "data_stream": f"logs-smid-{uuid.uuid4().hex[:8]}"})
    run_pod(smid, "ml/train-0", 3, utilization=97, temperature=71)
    run_pod(smid, "ml/bystander", 4, utilization=97)
    smid.start()
    until(lambda: smid.status()["gpus"][3]["holders"] and smid.status()["position"]["leaf"])
    smid.xid(3, 79, "pid=0, GPU has fallen off the bus.")
    smid.nvml.lose(3)
    id = until(lambda: smid.events("node-cordoned"))[0]["smid"]["incident"]
    smid.stop()
    smid.nvml.mend()
    smid.tree.reboot()
    smid.start()
    until(lambda: smid.events("node-ready"))
    smid.do("resume")
    until(lambda: smid.events("node-released"))

    assert id in smid.do("events", "--since", "18h")
    story = " ".join(smid.do("explain", id).split())
    serial = smid.events("incident-opened")[0]["smid"]["serial"]
    facts = ["ml/train-0", "GPU has fallen off the bus", serial, smid.status()["driver"], "96.00.99.00.01"]
    assert [fact for fact in [*facts, "to detect", "to isolate", "to recover"] if fact not in story] == []
    page = smid.folder / "report.html"
    smid.do("report", id, "-o", page)
    assert [fact for fact in [*facts, "<svg"] if fact not in page.read_text()] == []
    assert "bystander" not in story + page.read_text()

    def from_the_cluster():
        found = smid.do("events", "--cluster", "--json", "--node", node, "--gpu", serial).splitlines()
        return next((it for it in map(json.loads, found) if it["event"]["action"] == "node-cordoned"), None)

    cordon = until(from_the_cluster, 60)["smid"]
    assert (cordon["workloads"], cordon["reason"], cordon["leaf"]) == (["pod ml/train-0"], "xid-79", "su3")


def test_a_gpu_that_is_held_but_idle_is_flagged_with_its_owner_here_and_on_the_lease(smid, kube):
    node = smid.join(kube)
    smid.configure(host={"idle_after": 1})
    run_pod(smid, "ml/notebook", 2, utilization=0)
    run_pod(smid, "ml/train-0", 3, utilization=97)
    smid.start()
    [idle] = until(lambda: smid.events("gpu-idle"))
    assert (idle["smid"]["pci"], idle["smid"]["workloads"]) == (smid.gpus[2], ["pod ml/notebook"])
    assert ["idle for" in line for line in smid.do("status").splitlines() if "pod ml/" in line] == [True, False]

    def published():
        leases = kube.get(f"/apis/coordination.k8s.io/v1/namespaces/{smid.settings['kubernetes']['namespace']}/leases")
        notes = [it["metadata"].get("annotations", {}) for it in leases["items"] if node in it["metadata"]["name"]]
        return notes and ANNOTATION in notes[0] and msgspec.json.decode(notes[0][ANNOTATION], type=Vitals)

    assert until(published, 90).gpus[3].holders == ("pod ml/train-0",)


def reading(utilization, uses):
    gpu = Gpu(pci="0000:18:00.0", uuid="GPU-1", index=0, utilization=utilization)
    return Snapshot(nvidia=Nvidia(state=DriverState.OK, gpus=(gpu,)), uses=uses)


def test_load_is_smoothed():
    usages = Usages(1800)
    usages.update(reading(100, ()), 0)
    usages.update(reading(0, ()), 10)
    assert usages.by_id["0000:18:00.0"].load("busy") == 85


def test_idle_time_survives_a_missed_reading_and_starts_again_with_work_or_a_new_holder():
    usages = Usages(100)
    first, second = ((Use(gpu="0000:18:00.0", holder=name),) for name in ("job 1", "job 2"))
    steps = [(0, first), (0, Unknown("slow")), (0, first), (50, first), (0, first), (0, first), (0, second)]
    flagged = []
    for number, (utilization, uses) in enumerate(steps):
        usages.update(reading(utilization, uses), 100 * number)
        flagged.append(usages.by_id["0000:18:00.0"].idle_seconds)
    assert flagged == [None, None, 200, None, None, 100, None]

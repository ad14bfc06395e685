"""What a real daemon's events tell about GPUs, workloads and the inventory."""

import json
import shutil
import time

from smid.cli.client import ask
from smid.cluster.kubernetes.tenants import tenant_of
from smid.health.holders import Holders
from smid.inventory.accounting import Accounts
from smid.model.clock import Now
from smid.model.control import GetSnapshot
from smid.model.gpu import DriverState, Gpu, Nvidia
from smid.model.incident import Incident
from smid.model.settings import Settings
from smid.model.snapshot import Process, Sharing, Snapshot, Tenant, Use
from tests.lab.wait import until

GIB = 1 << 30


def blame(smid, job):
    return json.loads(smid.run("blame", job, "--json", "--from", "-", input=smid.do("events", "--json")).stdout)


def test_an_applications_xid_names_the_one_job_behind_it_and_a_fault_all_on_its_gpu(smid):
    pids = []
    for job in (4711, 4712):
        cgroup = smid.tree.add_job(
            job, "2", "SLURM_JOB_USER=alice\0SLURM_JOB_ACCOUNT=physics\0SLURM_JOB_PARTITION=big\0"
        )
        pids.append(smid.tree.add_gpu_process("train", "nvidia2", cgroup=cgroup))
    smid.nvml.set(2, pids=pids)
    smid.start()
    until(lambda: smid.status()["gpus"][2]["processes"] == 2)
    smid.xid(2, 31, f"pid={pids[1]}, name=train, MMU Fault")
    [event] = until(lambda: smid.events("finding"))
    expected = {
        "workloads": ["job 4712"],
        "owners": ["user alice"],
        "queues": ["big"],
        "teams": ["physics"],
        "index": 2,
    }
    assert {name: event["smid"][name] for name in expected} == expected
    assert ("H100" in event["smid"]["model"], event["smid"]["uuid"]) == (True, smid.nvml.uuid(2))
    [line] = smid.do("events", "--job", "4712", "--since", "yesterday").splitlines()
    assert ("GPU 2 at" in line, "[xid-31; job 4712]" in line) == (True, True)
    assert smid.do("events", "--job", "4711") == "No such events are recorded.\n"
    assert "your code" in blame(smid, "4712")["verdict"]

    smid.xid(2, 48, "An uncorrectable double bit error")
    [incident] = smid.until("faulty")["incidents"]
    assert [hit["id"] for hit in blame(smid, "4711")["incidents"]] == [incident["id"]]


def test_an_xid_goes_to_the_job_that_has_just_come_and_a_lasting_fault_hits_it_too(smid):
    smid.configure(host={"interval": 3600})
    gone = smid.tree.add_job(1, "2")
    smid.start()
    until(lambda: smid.status()["gpus"][2]["holders"] == ["job 1"])
    shutil.rmtree(smid.tree.path / f"sys/fs/cgroup{gone}".partition("/step_")[0])
    smid.xid(2, 48, "An uncorrectable double bit error")
    smid.until("faulty")
    until(lambda: smid.status()["gpus"][2]["holders"] == [])
    smid.tree.add_job(2, "2")
    smid.xid(2, 13, "pid=999999, name=train, Graphics Exception")
    [event] = until(lambda: smid.events("finding"))
    assert event["smid"]["workloads"] == ["job 2"]
    assert until(lambda: blame(smid, "2")["hardware"])


def test_of_several_holders_none_is_named_without_a_pid_that_is_theirs():
    holders = Holders()
    uses = tuple(Use(gpu="a", holder=f"job {pid}", processes=(Process(pid=pid, name="train"),)) for pid in (1, 2))
    holders.update(Snapshot(uses=uses))
    assert [holders.behind("a", line) for line in ("", "pid=3,", "pid=2,")] == [set(), set(), {"job 2"}]


def test_a_pods_owner_and_queue_come_from_the_api_server(smid, kube):
    node, namespace = smid.join(kube, mode="observe"), kube.create_namespace()
    pod = kube.create_pod(
        namespace, "train-0", node, labels={"kueue.x-k8s.io/queue-name": "research"}, owner_kind="Job"
    )
    owner = pod["metadata"]["ownerReferences"][0]["name"]
    smid.tree.add_pod(f"{namespace}/train-0", smid.nvml.uuid(0), uid=pod["metadata"]["uid"])
    smid.start()
    until(lambda: owner in json.dumps(ask_snapshot(smid)), 60)
    smid.xid(0, 79, "GPU has fallen off the bus.")
    [event] = until(lambda: smid.events("incident-opened"))
    told = [event["smid"][name] for name in ("namespaces", "owners", "queues")]
    assert told == [[namespace], [f"job {namespace}/{owner}"], ["research"]]
    assert blame(smid, owner)["hardware"]


def ask_snapshot(smid):
    return ask(Settings(socket=smid.folder / "smid.sock"), GetSnapshot(), dict)


def test_a_deployment_and_a_job_set_own_their_pods():
    def owner(kind, name, **labels):
        controller = {"kind": kind, "name": name, "controller": True}
        return tenant_of({"metadata": {"namespace": "ml", "labels": labels, "ownerReferences": [controller]}}).owner

    assert owner("ReplicaSet", "web-5d8f", **{"pod-template-hash": "5d8f"}) == "deployment ml/web"
    assert owner("Job", "llama-workers-0", **{"jobset.sigs.k8s.io/jobset-name": "llama"}) == "jobset ml/llama"
    assert tenant_of({"metadata": {"namespace": "ml"}}) == Tenant()


def test_the_inventory_is_recorded_at_first_and_at_each_change_but_not_at_a_restart_or_a_fault(smid):
    smid.tree.add_nic("mlx5_0", "0000:19:00.0")
    smid.start()
    [first] = until(lambda: smid.events("inventory"))
    assert [first["smid"][name] for name in ("occasion", "gpus", "ecc", "port_rate")] == ["first", 8, "on", "400 Gb/s"]
    smid.stop()
    smid.start()
    smid.nvml.lose(1)
    smid.until("faulty")
    assert len(smid.events("inventory")) == 1
    smid.stop()
    smid.nvml.set(0, vbios="96.00.A1.00.01")
    smid.start("faulty")
    change = until(lambda: smid.events("inventory")[1:])[0]
    assert (change["smid"]["occasion"], "96.00.A1.00.01" in change["message"]) == ("change", True)
    assert ("inventory" in smid.do("events"), "inventory" in smid.do("events", "--all")) == (False, True)


def test_use_is_accounted_for_each_workload_and_shared_time_only_once():
    def snapshot(busy, *uses):
        gpus = tuple(Gpu(pci=name, uuid=name, index=0, utilization=busy, memory_total=80 * GIB) for name in "ab")
        return Snapshot(nvidia=Nvidia(state=DriverState.OK, gpus=gpus), uses=uses, sharing=(Sharing.HAMI,))

    working = Use(gpu="a", holder="pod x/busy", processes=(Process(pid=1, name="train", memory=3 * GIB),))
    asleep, brief = Use(gpu="a", holder="pod x/asleep"), Use(gpu="b", holder="pod x/brief")
    accounts, events = Accounts(), []
    for minute in range(8 * 60 + 1):
        uses = (working, asleep, brief) if minute == 5 else (working, asleep)
        events += accounts.update(snapshot(30 if minute > 120 else 0, *uses), 60.0 * minute)
    events += accounts.close()
    names = ("gpu_seconds", "idle_gpu_seconds", "peak_memory_mib", "peak_busy")
    told = [(event.fields["workloads"], *(event.fields[name] for name in names)) for event in events]
    assert [row for row in told if "pod x/brief" not in row[0]] == [
        (["pod x/busy"], 3 * 3600, 3600, 3072, 30),
        (["pod x/asleep"], 3 * 3600, 3 * 3600, None, 0),
        (["pod x/busy"], 3600, 0, 3072, 30),
        (["pod x/asleep"], 3600, 3600, None, 0),
    ]


def test_an_incidents_age_includes_the_time_switched_off_and_is_not_undone_by_a_clock_set_back():
    incident = Incident(id="a", opened=(opened := time.time()), clock=100, signals=[])
    assert incident.age(Now("next boot", 160, opened + 86400)) == 86400
    assert incident.age(Now("next boot", 160, 0)) == 60

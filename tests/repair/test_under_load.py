"""smid's own GPU tests, by the installed daemon and command, on the fake libcuda and a real API server."""

import json
import signal
import subprocess

import pytest

from tests.lab.cuda import FakeCuda
from tests.lab.terminal import terminal
from tests.lab.wait import stays
from tests.repair.test_one_gpu import commands as commands
from tests.repair.test_one_gpu import end_evicted, resets, run_in, soon

STARTING = {"key": "smid.io/starting", "effect": "NoSchedule"}


@pytest.fixture
def cuda(smid):
    made = FakeCuda(smid.nvml)
    smid.env |= made.env
    return made


@pytest.fixture
def few(smid, cuda):
    """Three GPUs are enough to tell one from its siblings, and quicker to interpret."""
    for gpu in range(3, 8):
        smid.nvml.hide(gpu)
        smid.tree.remove(smid.gpus[gpu])
    return cuda


def taints(kube, node):
    return [taint["key"] for taint in kube.node(node)["spec"].get("taints", ()) if taint["key"].startswith("smid")]


def by_hand(smid, *options):
    done = smid.run("test", "--json", *options)
    return done.returncode, json.loads(done.stdout)


def test_a_fault_that_shows_only_under_load_is_caught_after_the_reset_and_costs_no_second_job(
    smid, kube, commands, few
):
    node, namespace = smid.join(kube, "repair"), kube.create_namespace()
    pids = [run_in(smid, kube.create_pod(namespace, f"job-{gpu}", node, gpus=1), "python", gpu) for gpu in range(2)]
    for gpu in range(2):
        smid.tree.add_pod(f"{namespace}/job-{gpu}", smid.nvml.uuid(gpu))
        smid.nvml.set(gpu, pids=[pids[gpu]])
    few.miscompute(1, "tensor-fp16", sm=2)
    few.set(1, only_under_load=1)
    commands.on("modprobe --show-depends", status=1)  # so the reset is the only rung
    smid.start()
    smid.xid(1, 119)
    end_evicted(smid, kube, namespace, "job-1", pids[1])
    soon(lambda: smid.events("repair-stopped"))
    (incident,) = smid.status()["incidents"]
    assert (incident["pci"], "gpu-test-failed" in incident["reasons"]) == (smid.gpus[1], True)
    assert len(resets(commands)) == 1 and few.count("opened", 0) == 0
    assert taints(kube, node) == ["smid.io/faulty"] and not smid.events("node-released")
    assert kube.finish_evicted(namespace) == []
    assert "SM 2" in smid.do("report", incident["id"], "-o", "-")


def test_a_pass_releases_and_is_a_metric_and_without_libcuda_the_release_says_not_tested(smid, commands, few):
    smid.configure(mode="repair", repair={"standalone": True})
    smid.start()
    smid.xid(0, 48)
    assert "3 GPUs passed the quick test" in soon(lambda: smid.events("node-released"))[0]["message"]
    assert [tested["gpu"]["verdict"] for tested in smid.status()["tests"]] == ["healthy"] * 3
    few.uninstall()
    smid.xid(1, 48)
    assert "not tested: libcuda" in soon(lambda: smid.events("node-released")[1:])[0]["message"]


@pytest.mark.parametrize("daemon", [True, False], ids=["with a daemon", "alone"])
def test_by_hand_it_keeps_work_off_refuses_a_busy_gpu_and_leaves_a_failed_node_out(smid, kube, few, daemon):
    node = smid.join(kube)
    if daemon:
        smid.start()
    seen = []
    with few.on_load(0, lambda: seen.append(taints(kube, node))):
        code, found = by_hand(smid, "--gpu", "0")
    assert (code, [gpu["pci"] for gpu in found["gpus"]], seen) == (0, smid.gpus[:1], [["smid.io/faulty"]])
    assert {"memory", "host-to-device"} < {result["name"] for result in found["gpus"][0]["tests"]}
    soon(lambda: not taints(kube, node))

    smid.nvml.set(2, pids=[smid.tree.add_gpu_process("python", "nvidia2")], minor=2)
    code, found = by_hand(smid, "--gpu", "2")
    assert (code, "in use by" in found["gpus"][0]["summary"], few.count("opened", 2)) == (3, True, 0)

    few.stick_bit(1, 4096, 5)
    code, found = by_hand(smid)
    assert (code, [gpu["verdict"] for gpu in found["gpus"]]) == (2, ["healthy", "faulty", "unknown"])
    stays(lambda: taints(kube, node) == ["smid.io/faulty"], 2)


@pytest.mark.parametrize("daemon", [True, False], ids=["with a daemon", "alone"])
def test_an_xid_under_load_fails_a_gpu_whose_sums_are_right(smid, few, daemon):
    if daemon:
        smid.start()
    with few.on_load(1, lambda: smid.xid(1, 119)):
        code, found = by_hand(smid)
    assert (code, [gpu["verdict"] for gpu in found["gpus"]]) == (2, ["healthy", "faulty", "healthy"])
    assert "xid-119" in found["summary"]


@pytest.mark.parametrize("daemon", [True, False], ids=["with a daemon", "alone"])
def test_a_hung_test_stalls_nothing_and_ending_the_command_puts_the_node_back(smid, kube, few, daemon):
    node = smid.join(kube)
    if daemon:
        smid.start()
    few.hang(gpu=1)
    with subprocess.Popen([smid.program, "test", "--config", smid.config], env=smid.env) as command:
        soon(lambda: few.count("hang"))
        assert not daemon or smid.status()["repair"]["phase"] == "testing"
        command.send_signal(signal.SIGTERM)
    assert command.returncode == 130
    soon(lambda: not few.holders() and not taints(kube, node))


@pytest.mark.parametrize("broken", [False, True])
def test_a_new_node_keeps_its_start_up_taint_until_it_has_passed(smid, kube, few, broken):
    node = smid.join(kube, "observe")
    kube.patch_node(node, {"spec": {"taints": [STARTING]}})
    few.miscompute(2, "fp64", sm=0) if broken else None
    seen = []
    with few.on_load(0, lambda: seen.append(taints(kube, node))):
        smid.start()
        soon(lambda: smid.events("test-ended"))
    assert seen[0] == [STARTING["key"]]
    stays(lambda: taints(kube, node), 2) if broken else soon(lambda: not taints(kube, node))


@pytest.mark.slow
def test_a_scheduled_test_takes_a_slot_and_no_cordon_and_gives_way_to_a_pod(smid, kube, few):
    node, namespace = smid.join(kube), kube.create_namespace()
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{smid.settings['kubernetes']['namespace']}/leases"

    def slots():
        names = (lease["metadata"]["name"].partition("-")[0] for lease in kube.get(leases)["items"])
        return [name for name in names if name != "node"]

    smid.configure(test={"schedule": "* * * * *", "level": "standard"})
    smid.start()
    soon(few.holders)
    assert (slots(), taints(kube, node)) == (["repair"], [])
    kube.create_pod(namespace, "train", node, gpus=1)
    assert f"gave way to pod {namespace}/train" in soon(lambda: smid.events("test-ended"))[0]["message"]
    assert not few.holders() and smid.status()["verdict"] == "healthy"
    soon(lambda: not slots())


def test_a_burn_in_shows_a_bar_and_a_table_and_leaves_a_page_with_plots(smid, few):
    few.set(1, host_speed=0.5)
    argv = [smid.program, "test", "--config", smid.config, "--for", "3s", "-o", "accept.html"]
    with terminal(smid.folder, argv, smid.env) as window:
        window.shows("%")
        screen = window.shows("exit 1")
    assert "Result" in screen and "degraded" in screen
    page = (smid.folder / "accept.html").read_text()
    assert [word for word in ("<svg", "host-to-device", "Expected", smid.nvml.uuid(1)) if word not in page] == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--gpu", "9"], 'no device is "9"'),
        (["--level", "quick", "--for", "1h"], "length of a burn-in"),
        (["--site"], "repair.test is not set"),
        (["-o", "/no/such/folder/page.html"], "cannot write"),
    ],
)
def test_bad_input_is_refused_before_any_gpu_is_touched(smid, cuda, options, said):
    done = smid.run("test", *options)
    assert (done.returncode, said in done.stderr, cuda.count("opened")) == (3, True, 0)


@pytest.mark.parametrize(("command", "code"), [("true", 0), ("false", 2)])
def test_the_sites_own_command_runs_on_demand(smid, command, code):
    smid.configure(repair={"test": [command]})
    assert smid.run("test", "--site").returncode == code
    smid.start()
    assert smid.run("test", "--site").returncode == code


def test_a_bad_schedule_is_named(smid):
    smid.configure(test={"schedule": "nightly"})
    done = subprocess.run(
        [smid.program, "config", "validate", "--config", smid.config], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "test.schedule" in done.stderr) == (3, True)

"""What people type from habit of nvidia-smi."""

import signal
import subprocess

import pytest


def typed(smid, *argv):
    env = smid.env | {"SMID_CONFIG": str(smid.config)}
    return subprocess.run([smid.program, *argv], env=env, capture_output=True, text=True, timeout=120, check=False)


def test_the_list_has_a_line_for_each_gpu_that_answers_and_for_its_mig_instances(smid):
    smid.nvml.set(1, mig=1, mig_profiles=["3g.40gb", "1g.10gb"])
    done = typed(smid, "-L")
    lines = done.stdout.splitlines()
    assert (done.returncode, len(lines)) == (0, 10)
    assert lines[1] == f"GPU 1: NVIDIA H100 80GB HBM3 (UUID: {smid.nvml.uuid(1)})"
    assert lines[3].startswith("  MIG 1g.10gb     Device  1: (UUID: MIG-")
    assert typed(smid, "-L", "-i", "0").stdout.splitlines() == lines[:1]
    smid.nvml.lose(7)
    done = typed(smid, "--list-gpus")
    assert (done.returncode, done.stdout.splitlines(), smid.gpus[7] in done.stderr) == (3, lines[:-1], True)


def test_a_query_needs_no_format(smid):
    assert typed(smid, "--query-gpu=index,health", "-i", "2").stdout == "index, health\n2, healthy\n"


def test_compute_apps_are_listed_with_their_memory_and_holder(smid):
    query = "--query-compute-apps=gpu_uuid,pid,name,used_memory,holder"
    assert typed(smid, query, "--format=csv,noheader").stdout == ""
    smid.tree.add_gpu_process("python3", "nvidia2", pid=4711, uid=1000)
    smid.nvml.set(2, pids=[4711])
    assert typed(smid, query).stdout.splitlines() == [
        "gpu_uuid, pid, process_name, used_gpu_memory [MiB], holder",
        f"{smid.nvml.uuid(2)}, 4711, python3, 1024 MiB, user 1000",
    ]
    assert typed(smid, "--query-compute-apps=pid", "-i", "3").stdout == "pid\n"
    assert "used_gpu_memory or used_memory" in typed(smid, "--help-query-compute-apps").stdout
    smid.nvml.uninstall()
    done = typed(smid, query)
    assert (done.returncode, done.stdout, "not known" in done.stderr) == (3, "", True)


@pytest.mark.parametrize("daemon", [True, False])
def test_a_loop_prints_one_heading_and_then_fresh_readings_until_it_is_interrupted(smid, daemon):
    smid.configure(host={"interval": 3600})
    if daemon:
        smid.start()
    argv = [smid.program, "--query-gpu=temperature.gpu", "-i", "0", "-l", "0.1", "--config", smid.config]
    argv = ["env", "--default-signal=INT", *argv]  # a shell has its background jobs ignore it
    with subprocess.Popen(argv, env=smid.env, stdout=subprocess.PIPE, text=True) as loop:
        try:
            assert [loop.stdout.readline() for _ in range(3)] == ["temperature.gpu\n", "34\n", "34\n"]
            for degrees in (50, 51):
                smid.nvml.set(0, temperature=degrees)
                assert any(loop.stdout.readline() == f"{degrees}\n" for _ in range(300))
            loop.send_signal(signal.SIGINT)
            assert loop.wait(120) == 130
        finally:
            loop.kill()


@pytest.mark.parametrize(
    ("argv", "said"),
    [
        ("-q -d ECC", "-q is nvidia-smi's; `smid snapshot`"),
        ("-i 3 --gpu-reset", "`smid repair reset-gpu GPU`"),
        ("-lms 500", "-lms is nvidia-smi's; use `smid -l SECONDS`"),
        ("-lgc 1410", "-lgc is nvidia-smi's; smid changes no setting"),
        ("status --power-limit=300", "smid changes no setting"),
        ("dmon -s u", "`smid top`"),
        ("nvlink --status", "`smid topo`"),
        ("check -q", "No such option"),
        ("-l never", "is no duration"),
        ("-L --json", "only one of"),
        ("--query-compute-apps=index", "--help-query-compute-apps lists them"),
    ],
)
def test_what_smid_does_not_take_gets_one_line_that_says_what_to_use(smid, argv, said):
    done = typed(smid, *argv.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (3, "", 1) and said in done.stderr

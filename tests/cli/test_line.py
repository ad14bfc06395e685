"""`smid check --line`, and clush's folding of it."""

import shlex
import subprocess

import pytest

from tests.lab.install import need_debian
from tests.lab.smid import Smid


def line(smid):
    done = smid.run("check", "--line")
    return done.returncode, done.stdout


def test_it_gives_the_verdict_then_the_reasons_gravest_first(smid):
    assert line(smid) == (0, "healthy\n")
    smid.xid(0, 92)
    assert line(smid) == (1, "degraded: xid-92\n")
    smid.xid(2, 48)
    assert line(smid) == (2, "faulty: xid-48; degraded: xid-92\n")


def test_it_names_the_checks_that_could_not_look_and_says_why_in_maintenance(smid):
    smid.start()
    smid.do("maintenance", "on", "--reason", "new fans")
    code, said = line(smid)
    assert code == 3 and said.startswith("unknown: ecc gpu ") and said.endswith("; in maintenance\n")


def test_it_does_not_go_with_json(smid):
    done = smid.run("check", "--line", "--json")
    assert (done.returncode, done.stdout, done.stderr) == (3, "", "smid: give --line or --json, not both\n")


@pytest.mark.lab
def test_clush_folds_nodes_with_the_same_faults_whatever_their_gpus_order_and_count(tmp_path):
    xids = {"gpu1": [], "gpu2": [(0, 48), (5, 95)], "gpu3": [], "gpu4": [(7, 95), (1, 48), (2, 48)]}
    for name, faults in xids.items():
        smid = Smid(tmp_path / name)
        smid.configure(node_name=name)
        for gpu, code in faults:
            smid.xid(gpu, code)
        env = [f"{key}={value}" for key, value in smid.nvml.env.items()]
        command = ["env", *env, str(smid.program), "check", "--line", "--config", str(smid.config)]
        (smid.folder / "check").write_text(shlex.join(command))
    argv = [need_debian("clush"), "-R", "exec", "-f", "1", "-b", "-w", "gpu[1-4]", f"sh {tmp_path}/%h/check"]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240, check=False)
    lines = [each for each in done.stdout.splitlines() if each.strip("-")]
    assert lines == ["gpu[1,3] (2)", "healthy", "gpu[2,4] (2)", "faulty: xid-48 xid-95"]

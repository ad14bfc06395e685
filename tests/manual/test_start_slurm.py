"""Runs docs/start-slurm.md on a real Slurm.

Only the guest's tests may install a package or reload a service. In place of `apt install`, this one unpacks that deb
and starts its daemon; in place of `systemctl reload`, it sends the signal that the unit would. Its /etc and /run are
folders of its own. The settings for NHC need hardware and a program that are not here, so they are only loaded.
"""

import re
import shlex
import signal
import subprocess
import tomllib

import pytest

from smid.support.settings_file import load_settings
from tests.lab.packages import need_package
from tests.lab.wait import until
from tests.manual.walk import PATIENCE, ROOT, Reader, shows


class SlurmAdmin(Reader):
    def __init__(self, slurm, smid, recorder, alertmanager):
        super().__init__(smid, recorder, alertmanager)
        self.slurm, self.rig, self.calls = slurm, dict(smid.settings), smid.folder / "calls"
        self.etc = smid.folder / "etc"
        self.etc.mkdir()
        smid.env |= slurm.env
        self.places |= {"/etc/smid/": f"{self.etc}/", "/etc/slurm/": f"{self.etc}/", "/usr/bin/": f"{self.bin}/for-"}

    def install(self, pattern):
        smid, deb, root = self.smid, need_package("deb"), self.smid.folder / "package"
        assert deb.match(pattern)
        subprocess.run(["dpkg-deb", "--extract", deb, root], check=True)
        assert (root / "usr/share/doc/smid/docs/runbook.md").exists()
        smid.program = root / "usr/bin/smid"
        self.program("smid", f'exec {smid.program} "$@"')
        # Slurm gives a prolog none of the environment that leads to the fakes.
        needed = [f"{name}={smid.env[name]}" for name in (*smid.nvml.env, "SMID_CONFIG")]
        run = shlex.join(["/usr/bin/env", *needed, str(smid.program)])
        self.program("for-smid", f'{run} "$@"; status=$?; echo "$* $status" >> {self.calls}; exit $status')
        smid.start()

    def save(self, name, text):
        if name == "slurm.conf":
            config = self.slurm.config
            config.write_text(re.sub(r"(?m)^Prolog=.*\n", "", config.read_text()) + self.here(text))
        elif name == "more settings":
            (self.etc / "more.toml").write_text(text)
            load_settings(self.etc / "more.toml")
        else:
            (self.etc / name.rpartition("/")[2]).write_text(self.here(text))

    def type(self, line, shown):
        if (self.etc / "smid.toml").exists():
            self.smid.settings = self.rig | {"node_name": "gpu1"}
            self.smid.configure(**tomllib.loads((self.etc / "smid.toml").read_text()))
        if line == "sudo systemctl reload smid":
            assert re.search(r"(?m)^ExecReload=.*HUP", (ROOT / "systemd/smid.service").read_text())
            before = len(self.smid.events("settings-reloaded"))
            self.smid.process.send_signal(signal.SIGHUP)
            until(lambda: len(self.smid.events("settings-reloaded")) > before, PATIENCE)
        elif line.startswith("sudo apt install ./"):
            self.install(line.partition("./")[2])
        else:
            assert "systemctl" not in line
            super().type(line, shown.replace("/etc/smid/smid.toml", str(self.smid.config)))


@pytest.mark.timeout(900)
def test_the_page_leads_to_a_drained_and_restored_node_and_a_working_prolog(slurm, smid, recorder, alertmanagers):
    admin = SlurmAdmin(slurm, smid, recorder, alertmanagers())
    admin.follow("start-slurm.md")
    assert (len(smid.events("node-cordoned")), len(smid.events("node-released"))) == (2, 2)
    assert sum("--gpu-reset" in call for call in admin.commands.calls) == 1
    until(lambda: slurm.node("gpu1") == ("IDLE", ""), PATIENCE)
    assert admin.calls.read_text().splitlines() == ["check --prolog 0", "check --epilog 0"]

    smid.stop(signal.SIGKILL)
    smid.nvml.lose(3)
    job = slurm.submit("gpu1", 600, wait=False)
    until(lambda: slurm.node("gpu1").reason in ("Prolog error", "Epilog error"), PATIENCE)
    assert not slurm.began(job)


def test_output_that_differs_from_the_page_is_noticed():
    output = "Node   faulty\nPhase  held\nfor 12s  incident 0123456789"
    assert shows(output, "Node faulty\n…\nfor 4s incident 883c298817")
    assert not shows(output, "Node healthy") and not shows(output, "Phase held\n…\nNode faulty")

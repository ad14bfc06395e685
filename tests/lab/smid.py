"""The installed `smid` command on a made-up host, as an operator would run it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

from smid.cli.client import NoDaemon, ask
from smid.model.control import GetStatus
from smid.model.settings import Settings
from smid.store.reader import Records
from tests.lab.nvml import FakeNvml
from tests.lab.tree import Tree
from tests.lab.wait import until

PROGRAM = Path(sys.executable).with_name("smid")


def resources(pid):
    """A process's private MiB, threads and descriptors."""
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) >> 10, int(status["Threads"]), len(list(Path(f"/proc/{pid}/fd").iterdir()))


class Smid:
    """Eight GPUs in a tree and in a fake NVML, settings with short waits, and at most one daemon."""

    def __init__(self, folder, program=PROGRAM):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.program = folder, program
        self.nvml = FakeNvml(folder / "nvml")
        self.tree = Tree(folder / "host")
        self.tree.gpus(self.nvml.addresses)
        self.gpus = list(self.nvml.addresses)
        self.config = folder / "smid.toml"
        self.log = folder / "daemon.log"
        self.env = {**os.environ, **self.nvml.env}
        self.process = None
        self.settings = {}
        self.configure(
            node_name="gpu-17",
            state_dir="state",
            socket="smid.sock",
            host={"root": "host", "interval": 0.2},
            repair={"settle": 0.5, "cooldown": 0, "outage_wait": 0},
            metrics={"listen": ""},
        )

    def configure(self, **changes):
        """A table is merged into the one that is there."""
        for key, value in changes.items():
            self.settings[key] = self.settings.get(key, {}) | value if isinstance(value, dict) else value
        self.config.write_text(tomli_w.dumps(json.loads(json.dumps(self.settings, default=str))))

    def join(self, kube, mode="cordon", kubeconfig=None, **kubernetes):
        """Become a new Node of the real API server, with a namespace and so a budget of its own."""
        name = kube.create_node()
        table = {"kubeconfig": kubeconfig or kube.kubeconfig, **kubernetes}
        table["namespace"] = table.get("namespace") or kube.create_namespace()
        self.configure(mode=mode, node_name=name, kubernetes=table)
        return name

    def run(self, command, *arguments, **options):
        argv = [self.program, command, "--config", self.config, *map(str, arguments)]
        return subprocess.run(argv, env=self.env, capture_output=True, text=True, timeout=120, check=False, **options)

    def do(self, *arguments):
        """A command that must succeed. Returns its output."""
        result = self.run(*arguments)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def json(self, *arguments):
        result = self.run(*arguments, "--json")
        assert result.stdout, result.stderr
        return json.loads(result.stdout)

    def status(self):
        """As `smid status --json` prints it. Tests poll this, so a running daemon is asked without a new process."""
        if self.process is None:
            return self.json("status")
        try:
            return ask(Settings(socket=self.folder / self.settings["socket"]), GetStatus(), dict)
        except NoDaemon:
            return {"source": None}

    def events(self, action=None):
        events = [json.loads(body) for body in Records(self.folder / self.settings["state_dir"]).events()]
        return [event for event in events if action in (None, event["event"]["action"])]

    def until(self, verdict, timeout=60):
        def reached():
            assert self.process.poll() is None, self.log.read_text()
            status = self.status()
            return status["source"] == "daemon" and status["verdict"] == verdict and status

        return until(reached, timeout, f"the verdict {verdict}")

    def xid(self, gpu, code, text="pid=4711, name=train"):
        self.tree.kmsg(f"NVRM: Xid (PCI:{self.gpus[gpu][:-2]}): {code}, {text}")

    def start(self, verdict="healthy", *options):
        with self.log.open("a") as log:
            argv = [self.program, "run", "--config", self.config, *options]
            self.process = subprocess.Popen(argv, env=self.env, stdout=log, stderr=log, cwd=self.folder)
        return self.until(verdict) if verdict else None

    def stop(self, how=signal.SIGTERM):
        process, self.process = self.process, None
        if process:
            process.send_signal(how)
            try:
                return process.wait(60)
            finally:
                process.kill()
        return None


@pytest.fixture
def smid(tmp_path):
    made = Smid(tmp_path)
    yield made
    made.stop()
    if made.log.exists():
        print(made.log.read_text())  # pytest shows it only for a test that failed
        assert "Traceback" not in made.log.read_text()

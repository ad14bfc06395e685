"""The `slurm` fixture: a new cluster for each test, with a real slurmd behind every node."""

import os
import pwd
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.lab.install import need_debian
from tests.lab.server import Server
from tests.lab.wait import free_port, until

# Slurm listens on every interface, or else on the address of the host's name, which need not be loopback.
# So its daemons are told that the host is called localhost.
ON_LOOPBACK = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTNAME": "localhost"}

CONFIG = """\
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=1
KillWait=1
Prolog={folder}/prolog
Epilog={folder}/epilog
{nodes}
PartitionName=gpu Nodes=ALL Default=YES State=UP
"""


class Node(NamedTuple):
    state: str  # as scontrol spells it: IDLE, MIXED, IDLE+DRAIN
    reason: str  # without the [user@time] that scontrol appends; empty if there is none


class Slurm:
    def __init__(self, folder: Path) -> None:
        self.nodes = ["gpu1", "gpu2", "gpu3", "gpu4"]
        self.config = folder / "slurm.conf"
        self.env = {"SLURM_CONF": str(self.config)}  # to add to a client's environment
        self._folder = folder
        nodes = [
            f"NodeName={n} NodeHostname=localhost NodeAddr=127.0.0.1 Port={free_port()} CPUs=4" for n in self.nodes
        ]
        self._port = free_port()
        self.set_prolog("true")
        self.set_epilog("true")
        user = pwd.getpwuid(os.geteuid()).pw_name
        self.config.write_text(CONFIG.format(folder=folder, port=self._port, user=user, nodes="\n".join(nodes)))
        self._controller = self._daemon("slurmctld", "slurmctld")

    def run(self, *argv: str) -> str:
        """The output of a client such as scontrol or squeue, which must succeed."""
        done = self._try(*argv)
        assert done.returncode == 0, f"{' '.join(argv)}: {done.stderr or done.stdout}"
        return done.stdout

    def node(self, name: str) -> Node:
        shown = self.run("scontrol", "show", "node", name)
        state = re.findall(r"^\s+State=(\S+)", shown, re.MULTILINE)[0]
        reason = re.search(r"^\s+Reason=(.*?)( \[[^\[]*@[^\[]*\])?$", shown, re.MULTILINE)
        return Node(state, reason[1] if reason else "")

    def submit(self, node: str, seconds: float, *, wait: bool = True) -> str:
        """Submits a job that sleeps on `node`, waits until it has begun, and returns its id."""
        script = f"--wrap=touch began-$SLURM_JOB_ID; exec sleep {seconds}"
        job = self.run("sbatch", "--parsable", f"--nodelist={node}", f"--chdir={self._folder}", script).strip()
        if wait:
            until(lambda: self.began(job), what=f"job {job} to begin on {node}")
        return job

    def job_state(self, job: str) -> str:
        return self.run("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job}").strip()

    def set_prolog(self, script: str) -> None:
        """What the shell runs on a node before each job."""
        self._set_script("prolog", script)

    def set_epilog(self, script: str) -> None:
        """The same, after each job."""
        self._set_script("epilog", script)

    def _set_script(self, name: str, script: str) -> None:
        (self._folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self._folder / name).chmod(0o755)

    def began(self, job: str) -> bool:
        return (self._folder / f"began-{job}").exists()

    def marks(self, name: str) -> list[str]:
        """The words of smid's part of the node's comment, without their times."""
        found = re.search(r"\[smid ([^\]]*)\]", self.run("scontrol", "show", "node", name))
        return [word.partition("@")[0] for word in found[1].split()] if found else []

    def stop_controller(self) -> None:
        self._controller.stop()

    def start_controller(self) -> None:
        """Starts it again with the state that it saved: drains and jobs survive."""
        if self._controller.process.poll() is not None:
            self._controller.start()
        self._wait_for_controller()

    def _try(self, *argv: str) -> subprocess.CompletedProcess[str]:
        env = {**os.environ, **self.env}
        return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60, check=False)

    def _daemon(self, name: str, program: str, *argv: str) -> Server:
        command, log = [need_debian(program), "-D", *argv], self._folder / f"{name}.log"
        return Server(command, log, env=self.env | ON_LOOPBACK, stop_signal=signal.SIGTERM)

    def _wait_for_controller(self) -> None:
        # A client that finds the port closed retries for 9 s, so look at the port first.
        def answers() -> bool:
            socket.create_connection(("127.0.0.1", self._port)).close()
            return self._try("sinfo").returncode == 0

        self._controller.wait_ready(answers)

    def _start(self, stack: ExitStack) -> None:
        stack.enter_context(self._controller)
        self._wait_for_controller()
        daemons = {name: stack.enter_context(self._daemon(name, "slurmd", "-N", name)) for name in self.nodes}
        for name, daemon in daemons.items():
            daemon.wait_ready(lambda name=name: self.node(name).state == "IDLE")
        stack.callback(self._end_jobs)

    def _end_jobs(self) -> None:
        # A job's processes are detached from slurmd and would outlive it.
        self.start_controller()
        self.run("scancel", "--partition=gpu")
        until(lambda: not self.run("squeue", "--noheader"), what="the remaining jobs to end")


def _munge(folder: Path) -> Server:
    key = folder / "munge.key"
    key.touch(mode=0o600)
    key.write_bytes(os.urandom(128))
    argv = [
        need_debian("munged"),
        "--foreground",
        "--force",  # it wants a socket that every user can reach; this one is private
        f"--key-file={key}",
        f"--socket={folder}/munge.socket",
        f"--pid-file={folder}/munge.pid",
        f"--seed-file={folder}/munge.seed",
    ]
    return Server(argv, folder / "munged.log")


@pytest.fixture
def slurm() -> Iterator[Slurm]:
    for program in ("scontrol", "libnss_wrapper.so"):
        need_debian(program)
    with ExitStack() as stack:
        # Not pytest's temporary folder, whose path can be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="smid-slurm-")))
        stack.enter_context(_munge(folder)).wait_ready((folder / "munge.pid").exists)
        cluster = Slurm(folder)
        cluster._start(stack)
        yield cluster

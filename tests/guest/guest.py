"""What a test does to the guest."""

import itertools
import shlex
import socket
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from tests.guest.qemu import Machine
from tests.guest.wire import Wire, messages, spawn
from tests.lab.wait import until

BOOT_TIMEOUT = 240
NVIDIA = "/sys/module/nvidia/parameters"


class Rebooted(Exception):
    """The guest rebooted before it answered."""


@dataclass(frozen=True)
class Result:
    status: int
    output: str  # stdout and stderr together, without trailing newlines


class Guest:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.boot_id: str | None = None  # of the last boot that was heard from
        self._port: int | None = None
        self._saved_ports: dict[str, int | None] = {}
        self._ids = itertools.count()
        self._waiting: dict[int, Future] = {}
        self._wire = Wire(machine.port.sendall)
        spawn(self._listen)

    def run(self, command: str, check: bool = True, timeout: float = 60) -> Result:
        """Runs `command` in bash, as root. After `timeout` seconds it is killed and TimeoutError is raised."""
        __tracebackhide__ = True
        reply = self._request("run", timeout + 30, command=command, timeout=timeout)
        result = Result(reply["status"], reply["data"].decode(errors="replace").rstrip("\n"))
        if result.status is None:
            raise TimeoutError(f"`{command}` ran for more than {timeout:g} s:\n{result.output}")
        if check and result.status:
            raise AssertionError(f"`{command}` exited with {result.status}:\n{result.output}")
        return result

    def put(self, path: str, data: bytes | str, mode: int = 0o644) -> None:
        """Replaces a file atomically, creating its folders."""
        self._request("put", path=path, data=data.encode() if isinstance(data, str) else data, mode=mode)

    def printk(self, line: str) -> None:
        """Logs `line` as the kernel does. The nvidia module must be loaded."""
        self.run(f"/usr/bin/printf %s {shlex.quote(line)} > {NVIDIA}/printk")

    def start_unkillable(self) -> int:
        """The id of a process that holds /dev/nvidia0 and outlives SIGKILL, until `release_unkillable`."""
        pid = int(self.run(f"echo 1 > {NVIDIA}/wedged; cat /dev/nvidia0 & echo $!").output)
        until(lambda: self.run(f"cat /proc/{pid}/wchan").output == "read_node", what="the process to hang")
        return pid

    def release_unkillable(self) -> None:
        self.run(f"echo 0 > {NVIDIA}/wedged")

    def forward(self, port: int) -> None:
        """Makes this machine's 127.0.0.1:port reachable at the same address in the guest, across reboots."""
        assert self._port is None, f"port {self._port} is already forwarded"
        self._port = port
        self._request("forward", port=port)

    def wait_for_reboot(self, old_boot_id: str | None, timeout: float = BOOT_TIMEOUT) -> str:
        """Waits until another boot has started all its units, and returns that boot's id."""
        until(lambda: self.boot_id != old_boot_id, timeout, "the guest to boot")
        self.run("until [[ $(systemctl is-system-running) =~ running|degraded ]]; do sleep 0.5; done", timeout=timeout)
        return self.boot_id

    def save(self, name: str) -> None:
        self.machine.monitor(f"savevm {name}")
        self._saved_ports[name] = self._port

    def restore(self, name: str) -> None:
        """Goes back to a saved state, with the clock set right. Forwarded connections are dropped."""
        self._port = self._saved_ports[name]
        self.machine.monitor(f"loadvm {name}")
        self._wire.drop_streams()
        while True:
            with suppress(Rebooted):  # news of a boot that was just undone may still be on its way
                self._request("set_clock", boot=None, now=time.time())
                return

    def _request(self, op: str, patience: float = 60, **arguments: object) -> dict:
        number = next(self._ids)
        self._waiting[number] = future = Future()
        try:
            self._wire.send(**{"id": number, "op": op, "boot": self.boot_id, **arguments})
            reply = future.result(patience)
        except TimeoutError:
            raise TimeoutError(f"the guest did not answer `{op}` in {patience:g} s") from None
        finally:
            self._waiting.pop(number, None)
        if "error" in reply:
            raise RuntimeError(f"`{op}` failed in the guest: {reply['error']}")
        return reply

    def _listen(self) -> None:
        with suppress(OSError), self.machine.port.makefile("rb") as lines:
            for message in messages(lines):
                if "open" in message:
                    self._connect(message["stream"])
                elif "stream" in message:
                    self._wire.deliver(message)
                else:
                    self._on_reply(message)

    def _on_reply(self, reply: dict) -> None:
        future = self._waiting.pop(reply.get("id"), None)
        if reply["boot"] != self.boot_id:
            self._wire.drop_streams()
            interrupted, self._waiting = self._waiting, {}
            self.boot_id = reply["boot"]
            for other in list(interrupted.values()):
                other.set_exception(Rebooted())
        if future:
            future.set_result(reply)

    def _connect(self, stream: str) -> None:
        """The guest never names the address, so it reaches the forwarded port and nothing else."""
        if self._port is not None:
            with suppress(OSError):
                self._wire.attach(stream, socket.create_connection(("127.0.0.1", self._port)))
                return
        self._wire.send(stream=stream)

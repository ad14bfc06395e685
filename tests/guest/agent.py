"""Runs in the guest, as `lab.agent`: serves the host's requests and listens on the forwarded port."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .wire import Wire, messages, spawn

FORWARDED = Path("/etc/lab-port")


class Agent:
    def __init__(self, port: BinaryIO) -> None:
        self.boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.port = port
        self.wire = Wire(self._write)

    def serve(self) -> None:
        if FORWARDED.exists():
            self.forward(int(FORWARDED.read_text()))
        self.wire.send(boot=self.boot)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1", os.environ.pop("NOTIFY_SOCKET"))
        for message in messages(self._lines()):
            if "stream" in message:
                self.wire.deliver(message)
            elif message.pop("boot") in (self.boot, None):  # what was meant for an earlier boot must not run now
                spawn(self._answer, message)

    def run(self, command: str, timeout: float) -> dict:
        # A file, not a pipe, so that a process left in the background does not hold the answer up.
        with tempfile.TemporaryFile(dir="/run") as output:
            shell = subprocess.Popen(
                ["bash", "-c", command], cwd="/root", stdout=output, stderr=output, start_new_session=True
            )
            try:
                status = shell.wait(timeout)
            except subprocess.TimeoutExpired:
                os.killpg(shell.pid, signal.SIGKILL)
                status = None
            output.seek(0)
            return {"status": status, "data": output.read()}

    def put(self, path: str, data: bytes, mode: int) -> None:
        file = Path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        staged = file.with_name(f".{file.name}.new")
        staged.write_bytes(data)
        staged.chmod(mode)
        staged.replace(file)

    def set_clock(self, now: float) -> None:
        time.clock_settime(time.CLOCK_REALTIME, now)

    def forward(self, port: int) -> None:
        spawn(self._accept, socket.create_server(("127.0.0.1", port), backlog=512))
        with FORWARDED.open("w") as file:
            print(port, file=file, flush=True)
            os.fsync(file)

    def _accept(self, server: socket.socket) -> None:
        while True:
            connection, _ = server.accept()
            self.wire.attach(os.urandom(8).hex(), connection, announce=True)

    def _answer(self, request: dict) -> None:
        number = request.pop("id")
        try:
            reply = getattr(self, request.pop("op"))(**request) or {}
        except Exception as error:
            reply = {"error": repr(error)}
        self.wire.send(id=number, boot=self.boot, **reply)

    def _write(self, data: bytes) -> None:
        while data:
            data = data[self.port.write(data) :]

    def _lines(self) -> Iterator[bytes]:
        with open(self.port.fileno(), "rb", buffering=65536, closefd=False) as reader:
            while True:
                yield from reader
                time.sleep(0.05)  # the port reads as ended until the kernel learns that the host is there


if __name__ == "__main__":
    with next(Path("/dev").glob("vport*")).open("r+b", buffering=0) as device:
        Agent(device).serve()

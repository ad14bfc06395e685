"""A server process that a fixture owns."""

import os
import pwd
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from http.client import HTTPException
from pathlib import Path
from typing import Self

from tests.lab.wait import until


class Server:
    """Runs `argv` with its output in `log`, from entering the context until leaving it."""

    def __init__(
        self,
        argv: Sequence[str | Path],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        user: pwd.struct_passwd | None = None,
        stop_signal: int = signal.SIGKILL,  # most of the lab's servers have no state worth a slow shutdown
    ) -> None:
        become = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"] if user else []
        # The kernel ends the server if the test run is killed before it can.
        self._argv = ["setpriv", *become, "--pdeathsig=KILL", *argv]
        self._env = {**os.environ, **(env or {})}
        self._stop_signal = stop_signal
        self.log = log

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._argv, env=self._env, cwd=self.log.parent, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self) -> None:
        self.process.send_signal(self._stop_signal)
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def wait_ready(self, probe: Callable[[], object], timeout: float = 90) -> None:
        """Waits until `probe()` is truthy. If the server exits or time runs out, fails with the end of its log."""

        def ready() -> object:
            if self.process.poll() is not None:
                raise AssertionError(f"{self.log.stem} exited with {self.process.returncode}")
            try:
                return probe()
            except (OSError, HTTPException):
                return False

        try:
            until(ready, timeout, f"{self.log.stem} to start")
        except AssertionError as error:
            tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-30:])
            raise AssertionError(f"{error}. Its log ends:\n{tail}") from None

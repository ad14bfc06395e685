"""A command in a real terminal of 80 columns: a tmux server of its own."""

import os
import shlex
import subprocess
import tempfile
from contextlib import contextmanager

from tests.lab.install import need_debian
from tests.lab.wait import until


class Window:
    def __init__(self, socket, env):
        self._command = [need_debian("tmux"), "-u", "-f", os.devnull, "-S", socket]
        self._env = {**env, "LC_ALL": "C.UTF-8"}

    def tmux(self, *argv):
        return subprocess.run([*self._command, *argv], env=self._env, capture_output=True, text=True, check=True).stdout

    def shows(self, words):
        """The screen, once these words are on it."""
        return until(lambda: words in (screen := self.tmux("capture-pane", "-p")) and screen, 90, repr(words))


@contextmanager
def terminal(folder, argv, env=os.environ):
    """When the command ends, the screen says `exit N`, and whether the terminal echoes."""
    script = f"trap : INT; {shlex.join(map(str, argv))}; echo exit $? $(stty -a | grep -ow -e -echo -e echo); sleep 300"
    with tempfile.TemporaryDirectory() as short:  # a socket's path is limited
        window = Window(f"{short}/tmux", env)
        window.tmux("new-session", "-d", "-x", "80", "-y", "40", "-c", folder, "sh", "-c", script)
        try:
            yield window
        finally:
            window.tmux("kill-server")

"""`smid` at a prompt shows what the daemon has laid out, which must be what it would have shown itself."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from smid import __version__
from smid.support.settings_text import checksum, read_tables
from smid.support.unix import exchange, short_name
from tests.lab.smid import PROGRAM
from tests.lab.wait import until

HEAVY = {"msgspec", "click", "smid.model.settings"}


def ways(smid):
    """Without the parser, and with it."""
    return [PROGRAM, "--config", smid.config], [PROGRAM, "status", f"--config={smid.config}"]


def piped(argv, env, **options):
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False, **options)
    return done.returncode, done.stdout, done.stderr


def on_terminal(argv, env):
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(argv, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    return process.returncode, shown.decode()


def is_light(smid):
    code, _, imports = piped([sys.executable, "-X", "importtime", *ways(smid)[0]], smid.env)
    return code == 0 and HEAVY.isdisjoint(re.findall(r"\| +(\S+)$", imports, re.MULTILINE))


def test_it_imports_neither_the_parser_nor_the_model_also_after_a_reload(smid):
    smid.start()
    until(lambda: is_light(smid), 120)  # a daemon that is slow to answer is asked the usual way
    smid.configure(node_name="gpu-18")
    assert not is_light(smid)
    smid.process.send_signal(signal.SIGHUP)
    until(lambda: is_light(smid), 120)


@pytest.mark.slow
def test_it_looks_the_same_on_a_terminal_and_in_a_pipe(smid):
    smid.start()
    smid.xid(1, 79, "GPU has fallen off the bus. \x1b[2J")
    smid.until("faulty")
    env = {name: value for name, value in smid.env.items() if name not in ("NO_COLOR", "FORCE_COLOR")}

    def shown(run, **more):
        def agreed():
            plain, parsed = (re.sub(r"for \d+\w", "", repr(run(argv, env | more))) for argv in ways(smid))
            return plain == parsed and plain

        return until(agreed, 120)

    assert shown(piped).startswith("(2, 'smid ")
    assert "x1b[1;31mfaulty" in shown(on_terminal, TERM="xterm", COLUMNS="60")
    assert "x1b[1" not in shown(on_terminal, TERM="xterm", NO_COLOR="1", PYTHONIOENCODING="ascii")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    ['mdoe = 1\nsocket = "smid.sock"', "socket = 1", 'socket = ""', 'socket = "\\u0000"', "socket = [", "[socket]"],
)
def test_settings_that_were_spoiled_under_a_running_daemon_are_an_error(smid, text):
    smid.start()
    smid.config.write_text(text)
    plain, parsed = (piped(argv, smid.env) for argv in ways(smid))
    assert plain == parsed
    assert (plain[:2], plain[2].startswith(f"smid: {smid.config}")) == ((3, ""), True)


def test_settings_from_a_pipe_are_read_once(smid):
    smid.start()
    text = f'socket = "{smid.folder}/smid.sock"'
    code, shown, _ = piped([PROGRAM, "--config", "/dev/stdin"], smid.env, input=text)
    assert (code, "gpu-17" in shown) == (0, True)


def test_the_daemon_lays_out_nothing_for_another_version(smid):
    smid.start()

    def screen(version, tables):
        request = {"type": "GetScreen", "width": 80, "version": version, "settings": checksum(tables)}
        return json.loads(exchange(smid.folder / "smid.sock", json.dumps(request).encode(), 60))["result"]

    assert screen(__version__, read_tables(smid.config))["exit_code"] == 0
    assert screen(__version__, {})["exit_code"] == 0  # a client that has no settings file
    assert screen("99", {}) is None


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ({"result": None, "error": "the daemon does not understand this request"}, "old-17"),
        ({"result": {"lines": [[["\x1b[2J", ""]]], "exit_code": 1}}, "\\x1b[2J"),
    ],
    ids=["an older daemon is asked for its status", "a screen is only text"],
)
def test_another_daemon(smid, reply, text):
    status = {"verdict": "degraded", "source": "daemon", "node": "old-17", "mode": "observe", "time": 0}

    def serve(listener):
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:
                return
            with connection, suppress(OSError):
                answer = {"result": status} if b"GetStatus" in connection.recv(4096) else reply
                connection.sendall(json.dumps(answer).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as listener, short_name(smid.folder / "smid.sock") as name:
        listener.bind(name)
        listener.listen()
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        until(lambda: (done := piped(ways(smid)[0], smid.env))[0] == 1 and text in done[1], 120)
        listener.shutdown(socket.SHUT_RDWR)

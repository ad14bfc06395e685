"""Installed away from the checkout, smid works the same."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.smid import Smid

CHECKOUT = Path(__file__).parents[2]


def run(*argv, cwd=None):
    result = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.lab
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_from_a_wheel_and_from_a_git_url(tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(CHECKOUT, source, ignore=ignored)
    run("git", "init", "-q", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "test", cwd=source)
    run(sys.executable, "-m", "venv", venv)
    pip, program = venv / "bin/pip", venv / "bin/smid"
    run(pip, "wheel", "-q", "--no-deps", "-w", tmp_path, source)
    host = Smid(tmp_path / "host", program)
    host.xid(1, 149, "NETIR_LINK_EVT  Fatal   XC0 i0 Link 01 (0x021425c6 0x00000000 0x00000000 0x00000000)")

    # The second is an upgrade to the same version number, as docs/install.md makes it.
    (source / "smid/newer.py").touch()
    run("git", "add", "smid/newer.py", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "newer", cwd=source)
    wheel, url = next(tmp_path.glob("smid-*.whl")), f"git+{source.as_uri()}"
    for requirement, options in ((wheel, []), (url, ["--no-deps"])):
        run(pip, "install", "-q", "--no-compile", "--force-reinstall", *options, requirement)
        assert any(venv.glob("lib/*/site-packages/smid/newer.py")) == (requirement == url)
        assert run(venv / "bin/python", "-c", "import smid.checks; print(smid.checks.__file__)", cwd="/").startswith(
            str(venv)
        )
        assert json.loads(run(program, "explain", "79", "--json", cwd="/"))["action"] == "reboot"
        assert "scorer" in run(program, "--help")  # which imports every command
        try:
            assert host.start("faulty")["incidents"][0]["reason"] == "xid-149"
        finally:
            host.stop()

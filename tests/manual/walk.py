"""Follows a getting-started page as a reader would: saves its files, types its commands, and compares their output."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.lab.commands import Commands
from tests.lab.cuda import FakeCuda
from tests.lab.wait import until

ROOT = Path(__file__).parents[2]
PATIENCE = 120
_BLOCK = re.compile(r"^(?:<!-- ([^\n]+) -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# A reader repeats these until they show what the page does. Any other command is typed once.
_LOOKS = re.compile(r"(in_pod )?(smid( status| events| fleet| doctor|$)|sinfo|kubectl get)")
_VARIES = re.compile(r"\b[0-9a-f]{10}\b|(?<=for )\d+[sm]\b( \d+s)?")  # ids and ages


class File(NamedTuple):
    name: str
    text: str


class Command(NamedTuple):
    line: str
    output: str


def steps(page):
    """Every block of the page is a step, so that none can go unchecked."""
    for name, language, text in _BLOCK.findall((ROOT / "docs" / page).read_text()):
        assert name or (language == "console" and text.startswith("$ ")), f"neither a file nor commands: {text}"
        if name:
            yield File(name, text)
        else:
            yield from (Command(*part.split("\n", 1)) for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:])


def shows(output, shown):
    """Whether the output holds the page's text, in which … stands for anything."""
    output, shown = (" ".join(_VARIES.sub("X", text).split()) for text in (output, shown))
    return re.search(".*".join(re.escape(part.strip()) for part in shown.split("…")), output) is not None


class Reader:
    """At a shell on a made-up host. Subclasses stand in for what cannot run here."""

    def __init__(self, smid, recorder, alertmanager):
        self.smid, self.alertmanager = smid, alertmanager
        self.commands = Commands(recorder, smid.tree.path, "systemctl", "nvidia-smi", "modprobe")
        self.commands.on("systemctl is-active", status=3, output="inactive")
        smid.env |= FakeCuda(smid.nvml).env | {"SMID_CONFIG": str(smid.config)}
        self.bin, self.profile = smid.folder / "bin", ""
        for folder in (self.bin, smid.folder / "run"):
            folder.mkdir()
        self.program("sudo", 'exec "$@"')
        # The page's paths and addresses, and what takes their place.
        self.places = {"/run/smid/": f"{smid.folder}/run/", "http://alertmanager.example.org:9093": alertmanager.url}

    def program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def here(self, text):
        for theirs, ours in self.places.items():
            text = text.replace(theirs, ours)
        return text

    def environment(self):
        return self.smid.env

    def shell(self, line):
        env = self.environment() | {"PATH": f"{self.bin}:{os.defpath}"}
        argv = ["bash", "-c", f"exec 2>&1\n{self.profile}\n{self.here(line)}"]
        return subprocess.run(
            argv, env=env, cwd=self.smid.folder, capture_output=True, text=True, timeout=200, check=False
        )

    def type(self, line, shown):
        if re.match(r"export |\w+\(\)", line):
            self.profile += f"{line}\n"
            return

        def try_once():
            self.meanwhile()
            self.last = self.shell(line)
            return shows(self.last.stdout, self.here(shown))

        try:
            if _LOOKS.match(line.removeprefix("sudo ")):
                assert shown, f"nothing to compare: {line}"
                until(try_once, PATIENCE, f"`{line}` to show\n{shown}")
            else:
                assert try_once() and self.last.returncode == 0, line
        finally:
            print(f"$ {line}\n{self.last.stdout}")

    def meanwhile(self):
        """What the rest of the cluster does."""

    def follow(self, page):
        for step in steps(page):
            (self.save if isinstance(step, File) else self.type)(*step)
            if isinstance(step, Command) and step.line.endswith("smid drill"):
                until(lambda: "SmidDrill" in str(self.alertmanager.firing()), PATIENCE, "the drill's alert")

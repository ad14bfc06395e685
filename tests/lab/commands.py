"""Host commands for a made-up tree. Each is the same static program, which runs chrooted and only keeps a record."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

_SOURCE = r"""
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char line[4096], rule[4096];
    const char *slash = strrchr(argv[0], '/');
    int size = snprintf(line, sizeof line, "%s", slash ? slash + 1 : argv[0]), status = 0;
    for (int i = 1; i < argc && size < (int)sizeof line; i++)
        size += snprintf(line + size, sizeof line - size, " %s", argv[i]);

    FILE *calls = fopen("/commands.log", "a"), *rules = fopen("/commands.rules", "r");
    if (!calls || !rules) return 125;
    fprintf(calls, "%s\n", line);

    /* A rule is four fields between tabs: how the command starts, its status, its output, a file to remove. */
    while (fgets(rule, sizeof rule, rules)) {
        char *rest = rule, *start = strsep(&rest, "\t"), *code = strsep(&rest, "\t"), *output = strsep(&rest, "\t");
        if (strncmp(line, start, strlen(start))) continue;
        sscanf(code, "%d", &status);
        puts(output);
        unlink(strsep(&rest, "\n"));
        break;
    }
    return status;
}
"""


def build_recorder(folder: Path) -> Path:
    if os.geteuid() != 0:
        pytest.skip("host commands run chrooted, which needs root")
    if shutil.which("gcc") is None:
        pytest.skip("needs a C compiler: apt-get install gcc libc6-dev")
    program = folder / "recorder"
    subprocess.run(["gcc", "-static", "-x", "c", "-o", program, "-"], input=_SOURCE, text=True, check=True)
    return program


class Commands:
    """Installs the programs in a tree. They succeed and say nothing, unless told otherwise."""

    def __init__(self, recorder: Path, tree: Path, *programs: str) -> None:
        assert tree.resolve() != Path("/")
        self._log, self._rules = tree / "commands.log", tree / "commands.rules"
        (tree / "usr/bin").mkdir(parents=True, exist_ok=True)
        self._log.touch()
        self._rules.touch()
        for program in programs:
            (tree / "usr/bin" / program).hardlink_to(recorder)

    def on(self, start: str, *, status: int = 0, output: str = "", removes: str = "") -> None:
        """What a command line that starts so does from now on. `removes` is a path inside the tree."""
        self._rules.write_text(f"{start}\t{status}\t{output}\t{removes}\n{self._rules.read_text()}")

    @property
    def calls(self) -> list[str]:
        return self._log.read_text().splitlines()

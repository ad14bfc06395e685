"""`smid` at a prompt, with the daemon running, beside `nvitop -1` on the same fake NVML."""

import subprocess
import time
from pathlib import Path
from statistics import median

from .rig import made_up_host, report

ROUNDS = 50
NVITOP = Path(__file__).parents[1] / "build/nvitop/bin/nvitop"


def main() -> None:
    with made_up_host() as smid:
        smid.start()
        commands = {"smid": [smid.program, "--config", smid.config], "nvitop": [NVITOP, "-1"]}
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(ROUNDS):
            for name, argv in commands.items():
                start = time.perf_counter()
                shown = subprocess.run(argv, env=smid.env, capture_output=True, check=True)
                times[name].append(time.perf_counter() - start)
                assert (shown.stdout.count(b"H100"), shown.stderr) == (8, b""), shown
    ours, theirs = median(times["smid"]), median(times["nvitop"])
    report("smid at a prompt", f"{ours * 1e3:.0f} ms, nvitop -1 {theirs * 1e3:.0f} ms", ours / theirs, 0.5)


if __name__ == "__main__":
    main()

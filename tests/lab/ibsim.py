"""A simulated InfiniBand fabric, as the real `ibnetdiscover` reads it."""

import os
import secrets
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tests.lab.install import need_debian, unavailable
from tests.lab.server import Server


def discover(folder: Path, switches: Iterable[str], cables: Iterable[tuple[str, str]], *options: str) -> str:
    """Devices go by their descriptions. Whatever is cabled and is not among `switches` is an adapter."""
    ibsim, ibnetdiscover = need_debian("ibsim"), need_debian("ibnetdiscover")
    library = next(Path("/usr/lib").glob("*-linux-*/umad2sim/libumad2sim.so"), None)
    if library is None:
        unavailable("no libumad2sim.so: run `sudo apt-get install libumad2sim0`")
    net = folder / "ibsim.net"
    net.write_text(_net_file(set(switches), cables))
    own = {"IBSIM_SOCKNAME": f"smid-{secrets.token_hex(4)}"}  # Unix sockets, apart from any other simulator's
    with Server([ibsim, "--start", "--no-console", net], folder / "ibsim.log", env=own) as server:
        server.wait_ready(lambda: f"{own['IBSIM_SOCKNAME']}:ctl" in Path("/proc/net/unix").read_text())
        env = os.environ | own | {"LD_PRELOAD": str(library)}
        done = subprocess.run(
            [ibnetdiscover, *options], env=env, cwd=folder, capture_output=True, text=True, timeout=120, check=False
        )
    assert done.returncode == 0, done.stderr
    return done.stdout


def _net_file(switches: set[str], cables: Iterable[tuple[str, str]]) -> str:
    ports = defaultdict(list)
    for one, other in cables:
        near, far = len(ports[one]) + 1, len(ports[other]) + 1
        ports[one].append(f'[{near}]\t"{other}"[{far}]\n')
        ports[other].append(f'[{far}]\t"{one}"[{near}]\n')
    return "\n".join(
        f'{"Switch" if name in switches else "Hca"}\t{len(lines)} "{name}"\n{"".join(lines)}'
        for name, lines in ports.items()
    )

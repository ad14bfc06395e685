"""The Containerfile, built and run by buildah with no container engine.

No registry is asked for the base image. Its stand-in is Debian's smallest system with conda-forge's Python.
"""

import json
import os
import re
import resource
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from tests.guest.cache import cached, call
from tests.lab.install import need_conda, need_debian, unavailable
from tests.lab.packages import CHECKOUT

# What a run mounts and starts ends with it.
APART = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
RECIPE = (CHECKOUT / "Containerfile").read_text()
[(BASE, PYTHON, DEBIAN)] = set(re.findall(r"FROM (python:([\d.]+)-slim-(\w+))", RECIPE))


class Image:
    """Everything is stored in `folder`."""

    def __init__(self, folder: Path) -> None:
        if os.geteuid() != 0:
            unavailable("building the image takes root")
        program, parts = need_conda("buildah") / "bin/buildah", cached("base", [Path(__file__), BASE], _fetch_parts)
        policy, settings = folder / "policy.json", folder / "containers.conf"
        policy.write_text('{"default": [{"type": "insecureAcceptAnything"}]}')  # only its own images are there
        settings.write_text(f'[engine]\nhelper_binaries_dir = ["{parts}/netavark/usr/lib/podman"]\n')
        self._buildah = [
            *("env", f"CONTAINERS_CONF={settings}", "BUILDAH_ISOLATION=chroot", f"TMPDIR={folder}", *APART),
            *(program, "--storage-driver=vfs", f"--root={folder}/images", f"--runroot={folder}/run"),
        ]
        # buildah's own are higher, and raising a hard limit is not allowed everywhere.
        limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
        limited = [f"--ulimit={name}={resource.getrlimit(limit)[1]}" for name, limit in limits.items()]
        local = ["--pull=never", f"--signature-policy={policy}"]

        base = self._ask("from", *local, "scratch")
        self._ask("add", "--quiet", base, parts / "root", "/")
        self._ask("config", "--env=PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin", base)
        self._ask("commit", "--quiet", "--rm", local[1], base, BASE)
        self._ask("build", *local, *limited, "--network=host", "--tag=smid", CHECKOUT)
        self._container = self._ask("from", *local, *limited, "smid")
        self.root = Path(self._ask("mount", self._container))
        self.base = parts / "root"
        self.entrypoint = json.loads(self._ask("inspect", "--type=image", "smid"))["OCIv1"]["config"]["Entrypoint"]

    def command(self, *argv: str, mounts: Mapping[str, Path], env: Mapping[str, str], user: int = 0) -> list:
        """What runs `argv` in the image, on this machine's network."""
        # buildah would follow the image's link /var/run out to this machine's /run.
        options = [f"--volume={source}:{re.sub('^/var/run/', '/run/', target)}" for target, source in mounts.items()]
        options += [f"--env={name}={value}" for name, value in env.items()]
        return [*self._buildah, "run", "--network=host", f"--user={user}", *options, self._container, "--", *argv]

    def _ask(self, *argv: str | Path) -> str:
        done = subprocess.run(
            [*self._buildah, *argv], stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False, umask=0o022
        )
        assert done.returncode == 0, f"buildah {argv[0]}: {done.stdout[-2000:]}{done.stderr[-4000:]}"
        return done.stdout.strip()


def _fetch_parts(folder: Path) -> None:
    """The base's files in root/, and in netavark/ a program that buildah wants even for the host's network."""
    root = folder / "root"
    fetch = 'cd "$1/.." && APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" apt-get download netavark && dpkg -x *.deb netavark'
    call(
        *(need_debian("mmdebstrap", ["mmdebstrap"]), "--mode=root", "--variant=apt", "--skip=chroot/mount"),
        *("--dpkgopt=force-unsafe-io", "--setup-hook=sync-in /etc/apt /etc/apt", f"--customize-hook={fetch}"),
        *(DEBIAN, root, ""),  # no mirror: the copied sources name it
    )
    shutil.rmtree(root / "usr/local")
    call(
        *("micromamba", "create", "--yes", "--quiet", "--always-copy", "--override-channels", "-c", "conda-forge"),
        *("--prefix", root / "usr/local", "--relocate-prefix", "/usr/local", f"python={PYTHON}", "pip"),
    )
    # Each step of a build copies the whole base.
    for pattern in ("share/doc", "share/locale", "local/share", "local/include", "local/lib/libpython*"):
        call("rm", "-r", *root.glob(f"usr/{pattern}"))
    # So that apt and pip reach this machine's sources.
    (root / "etc/ssl/certs").mkdir(parents=True, exist_ok=True)
    for place in ("etc/ssl/certs/ca-certificates.crt", "usr/local/ssl/cacert.pem"):
        shutil.copy("/etc/ssl/certs/ca-certificates.crt", root / place)
    if Path("/etc/pip.conf").exists():
        shutil.copy("/etc/pip.conf", root / "etc")

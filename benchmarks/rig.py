"""A real daemon on a made-up host with 8 GPUs and 8 NICs, at its default pace."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from smid.demo.host import NICS
from smid.model.settings import HostSettings
from tests.lab.smid import Smid


@contextmanager
def made_up_host() -> Iterator[Smid]:
    # Not in /tmp, which may be memory: the journal's fsync is part of what is measured.
    with tempfile.TemporaryDirectory(prefix="smid-bench-", dir="/var/tmp") as folder:
        smid = Smid(Path(folder))
        for index, address in enumerate(NICS):
            smid.tree.add_nic(f"mlx5_{index}", address)
        smid.configure(host={"interval": float(HostSettings().interval)})
        log = smid.folder / "host/dev/kmsg"
        log.unlink()
        os.mkfifo(log)  # it can be waited on, as the real device can
        try:
            yield smid
        finally:
            smid.stop()


def report(what: str, measured: str, ratio: float, target: float) -> None:
    print(f"{what}: {measured}; {ratio:.3g} against a target of {target:g}: {'met' if ratio <= target else 'MISSED'}")

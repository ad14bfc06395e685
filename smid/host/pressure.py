"""The kernel's pressure stall information."""

import re

from ..model.reading import UNSUPPORTED, Reading
from ..model.snapshot import Pressure
from . import sysfs
from .root import Root

_LAST_MINUTE = re.compile(r"some .*\bavg60=(\d{1,3}\.\d+)")


def read_pressure(root: Root) -> Reading[Pressure]:
    # A kernel booted with psi=0 may have the files, and refuse to read them.
    cpu, io = (_LAST_MINUTE.match(sysfs.peek(f"{root.path}/proc/pressure/{name}")) for name in ("cpu", "io"))
    return Pressure(cpu=float(cpu[1]), io=float(io[1])) if cpu and io else UNSUPPORTED

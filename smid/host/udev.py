"""Devices and driver modules coming and going, as the kernel announces them."""

import errno
import logging
import socket
from collections.abc import Callable

from ..model.text import printable
from ..support.stop import Pollable, StopFlag
from .modules import WATCHED
from .root import Root

log = logging.getLogger(__name__)

_SUBSYSTEMS = ("pci", "infiniband", "module")


def watch(root: Root, on_change: Callable[[str, str], None], stop: StopFlag) -> None:
    """Call `on_change(action, name)` until stopped. Events only hasten a poll, so smid can do without them."""
    if not root.is_real:
        return
    try:
        import pyudev

        # The kernel's own events need no udevd, and do not wait for its rules.
        monitor = pyudev.Monitor.from_netlink(pyudev.Context(), source="kernel")
        for subsystem in _SUBSYSTEMS:
            monitor.filter_by(subsystem)
        monitor.start()
    except (ImportError, OSError) as error:
        log.info("no device events, so changes are found by polling alone: %s", error)
        return
    while not stop.is_set():
        stop.poll(monitor)
        try:
            device = monitor.poll(0)
        except OSError as error:
            # A burst overran the socket; the next poll sees what was missed.
            if error.errno == errno.ENOBUFS or _take_error(monitor):
                continue
            log.warning("device events ended, so changes are found by polling alone: %s", error)
            return
        if device is not None and (device.subsystem != "module" or device.sys_name.startswith(WATCHED)):
            on_change(device.action, printable(device.sys_name))


def _take_error(monitor: Pollable) -> int:
    """Clears the socket's pending error. Until then pyudev refuses to read, and does not say why."""
    with socket.fromfd(monitor.fileno(), socket.AF_NETLINK, socket.SOCK_RAW) as twin:
        return twin.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

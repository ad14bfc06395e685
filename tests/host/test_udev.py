import errno
import logging
import os
import socket
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import pyudev

from smid.host import udev
from smid.host.root import Root
from smid.support.stop import StopFlag
from tests.lab.install import need_debian


@pytest.fixture
def real(tmp_path):
    root = Root(tmp_path)
    root.is_real = True
    return root


def changes(root, stop=None):
    seen = []
    udev.watch(root, lambda *change: seen.append(change), stop or StopFlag())
    return seen


def test_a_made_up_tree_has_no_events(tmp_path):
    assert changes(Root(tmp_path)) == []


def test_without_the_library_it_says_so_and_returns(real, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pyudev", None)
    caplog.set_level(logging.INFO)
    assert changes(real) == []
    assert "polling alone" in caplog.text


def test_devices_and_driver_modules_are_reported_across_an_overrun(real, monkeypatch):
    stop = StopFlag()
    always_readable = os.eventfd(1)
    events = [("pci", "0000:18:00.0"), ("module", "ext4"), OSError(errno.ENOBUFS, ""), ("module", "nvidia_uvm")]

    def poll(timeout):
        event = events.pop(0)
        if not events:
            stop.set()
        if isinstance(event, OSError):
            raise event
        return SimpleNamespace(action="remove", subsystem=event[0], sys_name=event[1])

    monitor = SimpleNamespace(filter_by=lambda subsystem: None, start=lambda: None, poll=poll)
    monitor.fileno = lambda: always_readable
    monkeypatch.setattr(pyudev, "Context", object)
    monkeypatch.setattr(pyudev.Monitor, "from_netlink", lambda context, source: monitor)
    assert changes(real, stop) == [("remove", "0000:18:00.0"), ("remove", "nvidia_uvm")]
    os.close(always_readable)


def test_an_error_pending_on_the_socket_does_not_end_the_events(real, monkeypatch):
    """An overrun first shows as POLLERR, for which pyudev raises an error without a number."""
    stop = StopFlag()
    ours, peer = socket.socketpair()
    ours.send(b"never read")
    peer.close()

    def receive():
        stop.set()
        return SimpleNamespace(action="remove", subsystem="pci", sys_name="0000:18:00.0")

    monitor = SimpleNamespace(filter_by=lambda subsystem: None, start=lambda: None, fileno=ours.fileno)
    monitor.poll, monitor._receive_device = partial(pyudev.Monitor.poll, monitor), receive
    monkeypatch.setattr(pyudev, "Context", object)
    monkeypatch.setattr(pyudev.Monitor, "from_netlink", lambda context, source: monitor)
    with ours:
        assert changes(real, stop) == [("remove", "0000:18:00.0")]


# umockdev stands in for sysfs and the netlink socket, beneath the real libudev.
UMOCKDEV = """
import ctypes, pathlib, threading
from smid.host import root, udev
from smid.support import stop

mock = ctypes.CDLL("libumockdev.so.0")
mock.umockdev_testbed_new.restype = ctypes.c_void_p
mock.umockdev_testbed_add_device.restype = ctypes.c_char_p
bed = ctypes.c_void_p(mock.umockdev_testbed_new())
devices = [
    mock.umockdev_testbed_add_device(bed, subsystem, name, None, None, None)
    for subsystem, name in [(b"usb", b"usb1"), (b"module", b"ext4"), (b"pci", b"0000:18:00.0")]
]
host, stop = root.Root(pathlib.Path("/")), stop.StopFlag()
host.is_real = True
watcher = threading.Thread(target=udev.watch, args=(host, lambda *change: (print(*change), stop.set()), stop))
watcher.start()
while watcher.is_alive():
    for device in devices:
        mock.umockdev_testbed_uevent(bed, device, b"change")
    watcher.join(0.1)
ctypes.CDLL("libgobject-2.0.so.0").g_object_unref(bed)
"""


@pytest.mark.lab
def test_a_pci_event_arrives_through_the_real_libudev():
    wrapper = need_debian("umockdev-wrapper")
    output = subprocess.check_output([wrapper, sys.executable, "-c", UMOCKDEV], text=True, timeout=60)
    assert output == "change 0000:18:00.0\n"

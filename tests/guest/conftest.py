"""One guest for the run, put back to its first boot for each test."""

import shutil
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.guest.daemon import UNPACKING, Daemon
from tests.guest.guest import Guest, Rebooted
from tests.guest.image import base_image
from tests.guest.nvml import GuestNvml
from tests.guest.product import DEB, build_product_disk
from tests.guest.qemu import Machine
from tests.lab.kubernetes import Kube
from tests.lab.packages import CHECKOUT


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.guest)
            item.add_marker(pytest.mark.timeout(2400))  # the first may have to build the image and the packages


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    guest = getattr(item, "funcargs", {}).get("booted_guest")
    if report.failed and guest:
        report.sections.append(("guest console", guest.machine.console.read_text(errors="replace")[-3000:]))
        with suppress(Rebooted, TimeoutError):
            report.sections.append(("guest journal", guest.run("journalctl -n 80", check=False, timeout=15).output))
    return report


@pytest.fixture(scope="session")
def booted_guest(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Guest]:
    """The guest in whatever state the last test left it. Its first boot is saved as "clean"."""
    image, folder = base_image(), tmp_path_factory.mktemp("guest")
    build_product_disk(folder / "opt.img")
    with closing(Machine(image, folder / "opt.img", folder)) as machine:
        guest = Guest(machine)
        guest.wait_for_reboot(None)
        guest.save("clean")
        yield guest
    shutil.rmtree(folder)  # pytest would keep the disks of three runs


@pytest.fixture
def guest(booted_guest: Guest) -> Guest:
    booted_guest.restore("clean")
    return booted_guest


@pytest.fixture
def guest_nvml(guest: Guest, tmp_path: Path) -> GuestNvml:
    return GuestNvml(guest, tmp_path / "nvml")


@pytest.fixture(scope="session")
def installed_guest(booted_guest: Guest, tmp_path_factory: pytest.TempPathFactory) -> Guest:
    """The deb is installed once. That is saved as "packaged", and as "installed" with the tests' settings."""
    booted_guest.restore("clean")
    GuestNvml(booted_guest, tmp_path_factory.mktemp("nvml"))
    booted_guest.run(f"umask 077; dpkg --install {DEB}", timeout=UNPACKING)
    booted_guest.save("packaged")
    Daemon(booted_guest).start_afresh()
    booted_guest.save("installed")
    return booted_guest


@pytest.fixture
def daemon(installed_guest: Guest) -> Iterator[Daemon]:
    """The service, running in repair mode on a healthy host with no scheduler."""
    installed_guest.restore("installed")
    yield (running := Daemon(installed_guest))
    assert "Traceback" not in running.journal()


@pytest.fixture
def node(kube: Kube) -> str:
    """A new node of a cluster that has smid's account."""
    kube.apply(CHECKOUT / "deploy/rbac.yaml")
    return kube.create_node()

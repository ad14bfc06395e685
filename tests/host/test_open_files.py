"""Files that stay open give what opening them anew would."""

import os
import socket

import pytest

from smid.host.open_files import OpenFiles


def descriptors():
    return len(os.listdir("/proc/self/fd"))  # noqa: PTH208


@pytest.fixture
def files(tmp_path_factory):
    yield (files := OpenFiles())
    (other := tmp_path_factory.mktemp("other") / "device").touch()
    files.devices_in(str(other.parent))


def test_the_kernels_own_attribute_is_fresh_at_each_read(files):
    path = "/sys/class/net/lo/statistics/tx_packets"
    before = int(files.read(path))
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.bind(("127.0.0.1", 0))
        own.sendto(b"x", own.getsockname())
    assert int(files.read(path)) > before


def test_a_file_that_is_rewritten_replaced_or_removed_is_not_read_as_it_was(files, tmp_path):
    state, new = tmp_path / "state", tmp_path / "new"
    for text in ("4: ACTIVE", "1: DOWN"):
        state.write_text(f"{text}\n")
        assert files.read(str(state)) == text
    new.write_text("2: INIT")
    new.replace(state)
    assert files.read(str(state)) == "2: INIT"
    state.unlink()
    assert files.read_or(str(state)) == ""


def test_devices_that_change_names_do_not_keep_each_others_files(files, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "guid").write_text(name)

    def guids():
        return [files.read(f"{tmp_path}/{name}/guid") for name, _ in files.devices_in(str(tmp_path))]

    assert guids() == ["a", "b"]
    for old, new in ("ac", "ba", "cb"):
        (tmp_path / old).rename(tmp_path / new)
    assert guids() == ["b", "a"]


def test_any_number_of_files_is_read_with_a_bounded_number_of_descriptors(files, tmp_path):
    for number in range(1500):
        (tmp_path / str(number)).write_text(str(number))
    before = descriptors()
    for _ in range(2):
        assert all(files.read(f"{tmp_path}/{number}") == str(number) for number in range(1500))
    assert descriptors() - before <= 512


def test_a_read_that_fails_names_its_file_and_keeps_no_descriptor(files, tmp_path):
    before = descriptors()
    with pytest.raises(IsADirectoryError) as failure:
        files.read(str(tmp_path))
    assert failure.value.filename == str(tmp_path)
    assert descriptors() <= before

import errno
import io
import os
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from smid.host import kernel_log
from smid.host.kernel_log import BATCH, KernelLog
from smid.host.root import Root
from smid.model.log import LogRecord
from smid.model.reading import UNSUPPORTED, Unknown
from smid.support.stop import StopFlag
from tests.lab.wait import stays, until

XID = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."


def record(sequence, message=XID, priority=4):
    return f"{priority},{sequence},{sequence * 500_000},-;{message}\n"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "dev").mkdir()
    return tmp_path / "dev/kmsg"


def log_at(path, after=None, keywords=("NVRM",)):
    return KernelLog(Root(path.parent.parent), keywords, after)


@contextmanager
def following(path, after=None):
    heard = SimpleNamespace(log=log_at(path, after), batches=[], statuses=[], gaps=[], backlog=None)
    heard.sequences = lambda: [record.sequence for batch in heard.batches for record in batch]

    def status(reading):
        heard.backlog = heard.sequences()
        heard.statuses.append(reading)

    stop = StopFlag()
    heard.thread = threading.Thread(
        target=heard.log.follow, args=(heard.batches.append, status, heard.gaps.append, stop), daemon=True
    )
    heard.thread.start()
    try:
        until(lambda: heard.statuses)
        yield heard
    finally:
        stop.set()
        heard.thread.join(30)
    assert not heard.thread.is_alive()


def test_only_records_with_a_keyword_in_their_first_line_are_read(path):
    path.write_text(
        record(1, "usb 1-1: new device")
        + " DEVICE=+NVRM:1\n"
        + record(2, r"app: first\x0aNVRM: second")
        + record(3, r"NVRM: caf\xc3\xa9\x0aNVRM: \x5cx0a", priority=12)
        + "4,4,2000000,-,caller=T1;NVRM: with a caller\n"
        + "no record; NVRM\n"
        + record(5, "quiet")
    )
    log = log_at(path)
    assert list(log.read_available(consume_pipe=False)) == [
        LogRecord("NVRM: café\nNVRM: \\x0a", 3, 1.5),
        LogRecord("NVRM: with a caller", 4, 2.0),
    ]
    assert log.cursor == 5


def test_a_keyword_matches_text_that_the_kernel_escapes(path):
    path.write_text(record(1, r"caf\xc3\xa9 closed"))
    assert [found.message for found in log_at(path, keywords=("café",)).read_available()] == ["café closed"]


def test_a_restart_resumes_after_the_cursor(path):
    path.write_text("".join(map(record, range(5))))
    with following(path, after=2) as heard:
        assert heard.sequences() == [3, 4]
        assert not heard.gaps


def test_a_new_boot_is_read_from_its_first_record_before_the_reader_is_ready(path):
    path.write_text(record(0) + record(1, "quiet"))
    with following(path) as heard:
        assert (heard.statuses, heard.backlog, heard.log.cursor) == ([True], [0], 1)


def test_a_flood_arrives_in_bounded_batches_and_the_next_xid_is_caught(path):
    os.mkfifo(path)
    with following(path) as heard:
        append(path, "".join(record(n, "NVRM: Xid (PCI:0000:3b:00): 43") for n in range(56_000)) + record(56_000))
        until(lambda: heard.log.cursor == 56_000)
    assert heard.sequences() == list(range(56_001))
    assert max(map(len, heard.batches)) <= BATCH


def test_an_overrun_is_survived_and_its_loss_counted(path, monkeypatch):
    reads = [record(7).encode(), BrokenPipeError(errno.EPIPE, "overrun"), record(108).encode()]

    class Overrun(io.FileIO):
        """The kernel's side of an overrun, which no pipe or file can produce."""

        def read(self, size):
            answer = reads.pop(0) if reads else None
            if isinstance(answer, OSError):
                raise answer
            return answer

    os.mkfifo(path)
    monkeypatch.setattr(kernel_log, "io", SimpleNamespace(FileIO=Overrun))
    with following(path) as heard:
        assert (heard.sequences(), heard.gaps, heard.statuses) == ([7, 108], [100], [True])


@pytest.mark.slow
def test_a_dead_reader_shows_and_recovers(path):
    with following(path) as heard:
        assert heard.statuses == [UNSUPPORTED]
        path.mkdir()
        until(lambda: isinstance(heard.statuses[-1], Unknown))
        path.rmdir()
        path.write_text(record(1))
        until(lambda: heard.statuses[-1] is True and heard.sequences() == [1])


def test_writers_of_a_pipe_come_and_go_and_nothing_is_lost(path):
    os.mkfifo(path)
    with following(path) as heard:
        for sequence in range(200):
            append(path, record(sequence))
        until(lambda: heard.sequences() == list(range(200)))
        assert heard.statuses == [True]


def test_a_one_shot_read_leaves_a_pipe_to_the_daemon_unless_asked(path):
    os.mkfifo(path)
    with path.open("r+b", buffering=0) as pipe:
        pipe.write(record(1).encode())
        assert list(log_at(path).read_available(consume_pipe=False)) == []
        assert [found.sequence for found in log_at(path).read_available(consume_pipe=True)] == [1]


def test_a_one_shot_read_raises_when_there_is_no_log(path):
    with pytest.raises(FileNotFoundError):
        log_at(path).read_available(consume_pipe=False)


def test_a_log_masked_by_dev_null_is_not_a_quiet_one(path):
    path.symlink_to(os.devnull)
    with following(path) as heard:
        assert "another device" in heard.statuses[0].cause


def test_a_partial_line_waits_for_its_end(path):
    whole = record(1)
    path.write_text(whole[:45])
    with following(path) as heard:
        stays(lambda: not heard.batches, 0.1)
        append(path, whole[45:])
        assert until(lambda: heard.batches)[0][0].message == XID


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(("written", "new"), [([7], [7]), ([7, 8, 9], [7, 8, 9]), ([1, 2, 3], [3])])
def test_a_rewritten_file_gives_each_new_record_once(path, replace, written, new):
    path.write_text(record(1) + record(2))
    text = "".join(map(record, written))
    with following(path) as heard:
        if replace:
            path.with_name("next").write_text(text)
            path.with_name("next").replace(path)
        else:
            with path.open("r+") as file:
                file.write(text)
                file.truncate()
        until(lambda: heard.sequences() == [1, 2, *new])


def test_an_endless_line_is_cut_and_the_next_record_is_read(path):
    path.write_text(record(1, "NVRM: " + "x" * 1_000_000) + record(2))
    first, second = log_at(path).read_available()
    assert len(first.message) <= kernel_log.MAX_RECORD
    assert second.message == XID

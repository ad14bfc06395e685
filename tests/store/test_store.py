import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from subprocess import PIPE

import pytest

from smid.daemon.decider import Effects
from smid.daemon.store_writer import StoreWriter
from smid.model.clock import Now
from smid.model.event import Event
from smid.model.event_filter import EventFilter, JobName
from smid.model.event_types import EventType
from smid.model.settings import Seconds, Settings, StoreSettings
from smid.model.state import State
from smid.store.connection import StoreError
from smid.store.database import Store
from smid.store.outbox import Outbox
from smid.store.reader import Records
from smid.store.schema import MIGRATIONS
from smid.store.unsaved import MOST_WAITING
from tests.lab.disk import needs_root


@pytest.fixture
def store(tmp_path):
    made = Store(tmp_path)
    yield made
    made.close()


def add(store, count, clock=0, size=10):
    store.state.cursor.clock = clock
    store.save(store.state, [], [Event(EventType.FINDING, "x" * size).document("n", 0) for _ in range(count)])


def tidy(store, limits, clock):
    """All the steps. Returns how many unsent events they cost."""
    lost, more = 0, True
    while more:
        count, more = store.tidy(limits, clock)
        lost += count
    return lost


def test_it_is_versioned_from_the_first_table(store):
    with closing(sqlite3.connect(store.path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)


def test_a_folder_where_no_daemon_has_run_reads_as_empty_and_stays_so(tmp_path):
    records = Records(tmp_path / "none")
    assert (records.state(), records.events(), records.incidents()) == (State(), [], [])
    assert list(tmp_path.iterdir()) == []


def test_each_output_has_its_own_place(store):
    add(store, 5)
    first, second = Outbox(store, "first"), Outbox(store, "second")
    first.acknowledge(first.unsent(3)[-1][0])
    assert (first.backlog, second.backlog, Outbox(store, "first").backlog) == (2, 5, 2)


def test_old_events_go_and_only_the_unsent_count_as_dropped(store):
    store.serve(["slow", "quick"])
    add(store, 4, clock=0)
    add(store, 2, clock=1000)
    slow, quick = Outbox(store, "slow"), Outbox(store, "quick")
    slow.acknowledge(1)
    quick.acknowledge(6)
    assert tidy(store, StoreSettings(max_age=Seconds(500)), 1000) == 3
    assert (slow.dropped, slow.backlog, quick.dropped) == (3, 2, 0)


def test_the_size_is_bounded_and_the_newest_events_stay(store, tmp_path):
    add(store, 5000, size=700)
    newest = Records(tmp_path).events(1)
    tidy(store, StoreSettings(max_mib=1), 0)
    assert Records(tmp_path).events(1) == newest
    assert 100 < len(Records(tmp_path).events()) < 1100


@pytest.mark.parametrize("bound", [{"max_mib": 1}, {"max_age": Seconds(500)}])
def test_a_store_is_cut_down_in_small_steps_between_which_faults_are_stored_and_the_loss_is_told_once(store, bound):
    store.serve(["out"])
    add(store, 6000, size=700)
    writer, settings, outbox = StoreWriter(store), Settings(store=StoreSettings(**bound)), Outbox(store, "out")
    store.state.cursor.clock, dropped = 1000, [0]
    for turn in range(200):
        events = [Event(EventType.INCIDENT_OPENED, "new")] * (turn == 1)
        writer.record(Effects(events), store.state, settings, Now("boot", 1000 + turn, 0))
        dropped.append(outbox.dropped)
    assert not writer.tidying
    assert max(after - before for before, after in pairwise(dropped)) == 500
    *_, fault, loss = map(json.loads, Records(store.path.parent).events())
    assert (fault["message"], loss["smid"]["count"]) == ("new", outbox.dropped)
    assert store.path.stat().st_size <= 1 << 20


def test_damage_among_the_events_is_found_after_the_start_and_costs_no_state(tmp_path):
    with closing(Store(tmp_path)) as store:
        store.state.repair.held = "it keeps failing"
        add(store, 6000, size=700)
    with store.path.open("r+b") as file:
        file.seek(1500 * 4096)
        file.write(b"\xff" * 4096)
    with closing(Store(tmp_path)) as store:
        assert store.connection.set_aside == []
        with pytest.raises(StoreError, match="malformed"):
            tidy(store, StoreSettings(), 0)
        add(store, 1)
        assert (len(store.connection.set_aside), store.forgot) == (1, False)
    assert Records(tmp_path).state().repair.held == "it keeps failing"


def test_damage_while_running_sets_the_file_aside_and_keeps_the_state(tmp_path):
    store = Store(tmp_path)
    store.state.repair.held = "it keeps failing"
    add(store, 3000, size=700)
    Outbox(store, "out").acknowledge(10)
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with store.path.open("r+b") as file:
        file.seek(20 * 4096)
        file.write(b"\xff" * 200 * 4096)
    with pytest.raises(StoreError, match="malformed"):
        Outbox(store, "out").unsent(3000)
    add(store, 1)
    assert (len(store.connection.set_aside), store.forgot, Outbox(store, "out").backlog) == (1, False, 1)
    store.close()
    assert Records(tmp_path).state().repair.held == "it keeps failing"


@contextmanager
def unwritable(store):
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def add_in_vain(store, count, clock=0):
    with pytest.raises(StoreError):
        add(store, count, clock)


def ship(store, output):
    outbox, sent = Outbox(store, output), []
    while batch := outbox.unsent(4000):
        sent += [body for _, body in batch]
        outbox.acknowledge(batch[-1][0])
    return sent


def test_events_that_wait_in_memory_follow_the_stored_ones_and_are_sent_once(tmp_path):
    store = Store(tmp_path)
    add(store, 2)
    with unwritable(store):
        add_in_vain(store, 3)
        assert Outbox(store, "quick").backlog == 5
        sent = ship(store, "quick")
    add(store, 1)
    store.close()
    with closing(Store(tmp_path)) as store:
        assert len(sent) == 5
        assert sent + ship(store, "quick") == ship(store, "slow") == Records(tmp_path).events()


def test_memory_is_bounded_and_only_what_an_output_missed_counts_as_dropped(store):
    add(store, 2)
    with unwritable(store):
        add_in_vain(store, 5)
        ship(store, "quick")
        assert Outbox(store, "slow").backlog == 7
        add_in_vain(store, MOST_WAITING + 1)
    assert store.save(store.state, [], []) == 6
    assert [Outbox(store, name).dropped for name in ("quick", "slow")] == [1, 6]
    assert [len(ship(store, name)) for name in ("quick", "slow")] == [MOST_WAITING, MOST_WAITING + 2]


def test_a_database_that_can_be_read_only_later_loses_no_event(tmp_path):
    def set_version(version):
        with closing(sqlite3.connect(tmp_path / "smid.db")) as database:
            database.execute(f"PRAGMA user_version = {version}")

    with closing(Store(tmp_path)) as store:
        add(store, 3)
        ship(store, "quick")
    set_version(99)
    with closing(Store(tmp_path)) as store:
        add_in_vain(store, 2)
        assert [len(ship(store, name)) for name in ("quick", "slow")] == [2, 2]
        set_version(len(MIGRATIONS))
        add(store, 1)
        assert [len(ship(store, name)) for name in ("quick", "slow")] == [1, 6]


@pytest.mark.parametrize("copy", ["good", "outdated", "cut short", pytest.param("another user's", marks=needs_root)])
def test_only_a_good_copy_of_what_was_unsaved_is_taken_up(tmp_path, copy):
    refuge = tmp_path / "unsaved"
    with closing(Store(tmp_path, refuge)) as store:
        add(store, 1, clock=1)
        with unwritable(store):
            add_in_vain(store, 1, clock=2)
        kept = refuge.read_bytes()
        if copy == "outdated":
            add(store, 0, clock=3)
    refuge.write_bytes(kept[:-9] if copy == "cut short" else kept)
    if copy == "another user's":
        os.chown(refuge, 65534, 65534)
    with closing(Store(tmp_path, refuge)) as store:
        expected = {"good": (2, 2), "outdated": (3, 2)}.get(copy, (1, 1))
        assert (store.state.cursor.clock, len(ship(store, "out"))) == expected


@pytest.mark.slow
def test_a_reader_who_keeps_a_transaction_open_cannot_grow_the_files(store, tmp_path):
    add(store, 1)
    code = (
        "import sqlite3, sys; reader = sqlite3.connect(f'file:{sys.argv[1]}?mode=ro', uri=True);"
        "reader.execute('BEGIN'); print(reader.execute('SELECT count(*) FROM events').fetchone(), flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, store.path], stdin=PIPE, stdout=PIPE) as reader:
        assert reader.stdout.readline() == b"(1,)\n"
        sent, most = len(ship(store, "out")), 0
        for _ in range(300):
            with suppress(StoreError):
                add(store, 20, size=700)
                tidy(store, StoreSettings(max_mib=4), 0)
            sent += len(ship(store, "out"))
            most = max(most, sum(file.stat().st_size for file in tmp_path.glob("smid.db*")))
        reader.communicate(b"\n")
    assert most < 4.5 * 2**20  # the bounds are looked at between writes
    assert (sent, store.connection.made_private) == (6001, True)
    add(store, 1)


@pytest.mark.parametrize(
    "wanted",
    [
        {},
        {"since": 1900},
        {"since": -1e15},
        {"reason": "xid-7"},
        {"gpu": 'é"3'},
        {"incident": "i5"},
        {"job": JobName.parse("Train-3")},
        {"job": JobName.parse("11")},
    ],
)
def test_a_search_either_way_gives_every_event_wanted_and_decodes_few_others(store, tmp_path, monkeypatch, wanted):
    monkeypatch.setattr("smid.store.reader._WINDOW", 300)
    jobs = ("job 11", "pod ml/train-3", "job Train-3", "job 12", "pod ml/train-30")
    fields = (
        {"reason": f"xid-{n % 80}", "serial": f'é"{n % 8}', "incident": f"i{n % 50}", "workloads": [jobs[n % 5]]}
        for n in range(2500)
    )
    events = [Event(EventType.FINDING, "", own).document("n", n * 7 % 2500) for n, own in enumerate(fields)]
    store.save(store.state, [], events)
    store.tidy(StoreSettings(max_age=Seconds(1)), 5)
    records, wanted = Records(tmp_path), EventFilter(**wanted)
    stored = records.events_after(0, 2500)
    forwards = [row for page in records.pages(0, 2500, wanted) for row in page]
    assert (stored[0][0], forwards) == (501, list(records.newest_first(2500, wanted))[::-1])
    expected = [row for row in stored if wanted(json.loads(row[1]))]
    assert [row for row in forwards if wanted(json.loads(row[1]))] == expected != []
    assert len(forwards) <= len(expected) + 100

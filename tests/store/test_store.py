import sqlite3
from contextlib import closing

import pytest

from smid.model.event import Event
from smid.model.event_types import EventType
from smid.model.settings import Seconds, StoreSettings
from smid.model.state import State
from smid.store.database import Store, StoreError
from smid.store.outbox import Outbox
from smid.store.reader import Records
from smid.store.schema import MIGRATIONS


@pytest.fixture
def store(tmp_path):
    made = Store(tmp_path)
    yield made
    made.close()


def add(store, count, clock=0, size=10):
    store.state.cursor.clock = clock
    store.save(store.state, [], [Event(EventType.FINDING, "x" * size).document("n", 0) for _ in range(count)])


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
    assert store.trim(StoreSettings(max_age=Seconds(500)), 1000) == 3
    assert (slow.dropped, slow.backlog, quick.dropped) == (3, 2, 0)


def test_the_size_is_bounded_and_the_newest_events_stay(store, tmp_path):
    add(store, 5000, size=700)
    newest = Records(tmp_path).events(1)
    store.trim(StoreSettings(max_mib=1), 0)
    assert Records(tmp_path).events(1) == newest
    assert 100 < len(Records(tmp_path).events()) < 1100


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
    assert (len(store.set_aside), store.forgot, Outbox(store, "out").backlog) == (1, False, 1)
    store.close()
    assert Records(tmp_path).state().repair.held == "it keeps failing"

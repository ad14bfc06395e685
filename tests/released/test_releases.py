"""Each folder here holds what one release wrote and offered. None is ever edited; a release adds its own."""

import json
import sqlite3
from contextlib import closing

import click
import msgspec

from smid.cli.group import LazyGroup
from smid.extensions.loading import load_catalog
from smid.model.status import Status
from smid.store.database import Store
from smid.store.reader import Records
from smid.support.settings_file import load_settings


def lost(old, new, where=""):
    """The places at which `new` lacks something of `old`. It may hold more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in lost(old[key], new.get(key), f"{where}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        if all(isinstance(item, str) for item in old + new):  # a set has no order
            old, new = sorted(old), sorted(new)
        return [place for pair in zip(old, new, strict=True) for place in lost(*pair, where)]
    return [] if old == new else [where]


def as_json(value):
    return json.loads(msgspec.json.encode(value))


def test_its_store_opens_whole(release, tmp_path):
    with closing(sqlite3.connect(tmp_path / "smid.db")) as old:
        old.executescript((release / "smid.sql").read_text())
        state = {name: json.loads(body) for name, body in old.execute("SELECT name, body FROM documents")}
        closed = {id: json.loads(body) for id, body in old.execute("SELECT id, body FROM incidents")}
        events = [body for (body,) in old.execute("SELECT body FROM events")]
    store = Store(tmp_path)
    store.save(store.state, [], [])
    store.close()
    records = Records(tmp_path)
    assert (store.connection.set_aside, store.forgot) == ([], False)
    assert lost(state, as_json(records.state())) == []
    assert lost(closed, {incident.id: as_json(incident) for incident in records.incidents()}) == []
    assert records.events() == events


def test_its_snapshot_gives_the_same_verdict(release, smid):
    status = smid.json("check", "--from", release / "snapshot.json")
    assert (status["verdict"], len(status["gpus"])) == ("faulty", 8)
    assert [(incident["reason"], incident["pci"]) for incident in status["incidents"]] == [("xid-62", "0000:5d:00.0")]


def test_its_status_and_vitals_keep_every_field(release):
    printed = (release / "status.json").read_bytes()
    assert lost(json.loads(printed), as_json(msgspec.json.decode(printed, type=Status))) == []


def test_its_settings_are_all_taken(release):
    catalog = load_catalog(load_settings(release / "smid.toml"))
    assert (catalog.settings.mode, catalog.settings.budget.cordoned) == ("repair", "5%")


def test_its_commands_and_flags_are_all_there(release):
    for name, *flags in map(str.split, (release / "flags.txt").read_text().splitlines()):
        command = LazyGroup().get_command(click.Context(LazyGroup()), name)
        assert set(flags) <= {flag for option in command.params for flag in option.opts + option.secondary_opts}

"""A store that was deleted, emptied or damaged."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.lab.wait import stays, until

DAMAGE = {
    "deleted": lambda database: database.unlink(),
    "emptied": lambda database: database.write_bytes(b""),
    "corrupt": lambda database: database.write_bytes(b"not a database" * 1000),
    "folder deleted": lambda database: shutil.rmtree(database.parent),
}


def cordoned(kube, name):
    return kube.node(name)["spec"].get("unschedulable", False)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_node_that_lost_a_gpu_and_then_its_store_stays_out(smid, kube, damage):
    name = smid.join(kube)
    smid.start()
    smid.tree.remove(smid.gpus[7])
    smid.nvml.hide(7)
    until(lambda: cordoned(kube, name))
    smid.stop()
    DAMAGE[damage](smid.folder / "state/smid.db")
    smid.start("faulty")
    until(lambda: "cause-forgotten" in {it["reason"] for it in smid.status()["incidents"]})  # it has met its Node
    stays(lambda: cordoned(kube, name), 3)
    reasons = {it["reason"] for it in smid.status()["incidents"]}
    assert reasons == {"cause-forgotten"} | (set() if damage == "folder deleted" else {"gpu-missing"})
    assert any(event["event"]["kind"] == "alert" for event in smid.events())
    smid.do("resume")
    if damage == "folder deleted":  # a person has looked, and nothing is left that knows of an eighth GPU
        until(lambda: not cordoned(kube, name))
    else:
        stays(lambda: cordoned(kube, name), 2)


def test_a_store_deleted_under_the_daemon_is_written_anew(smid):
    smid.start()
    smid.xid(0, 62)
    smid.until("faulty")
    for file in (smid.folder / "state").glob("smid.db*"):
        file.unlink()
    smid.xid(1, 62)
    assert until(lambda: smid.events("store-lost"))[0]["event"]["kind"] == "alert"
    smid.stop()
    assert len(smid.start("faulty")["incidents"]) == 2


@pytest.mark.parametrize(("place", "byte"), [(0, b"\0"), (-1, b"\xff"), (None, b"\xff")])
def test_one_bad_byte_costs_one_event_at_most(smid, place, byte):
    smid.start()
    smid.xid(0, 62)
    until(lambda: smid.events("incident-opened"))
    smid.stop()
    count = len(smid.events())
    with closing(sqlite3.connect(smid.folder / "state/smid.db")) as database, database:
        position, body = database.execute("SELECT position, body FROM events ORDER BY position").fetchone()
        damaged = bytearray(body)
        damaged[body.index(b'"message":"') + 12 if place is None else place] = byte[0]
        database.execute("UPDATE events SET body = ? WHERE position = ?", (bytes(damaged), position))
    shown = smid.do("events")
    assert ("incident-opened" in shown, "damaged" in shown) == (True, place is not None)
    assert len(smid.do("events", "--json").splitlines()) == count


@pytest.mark.parametrize("mended", [False, True])
def test_without_its_store_smid_still_knows_whether_an_old_xid_was_mended(smid, mended):
    smid.configure(mode="cordon")
    smid.start()
    smid.xid(0, 95)
    until(lambda: smid.events("node-cordoned"))
    if mended:
        smid.do("clear", smid.status()["incidents"][0]["id"])
        until(lambda: smid.events("node-released"))
    smid.stop()
    smid.tree.set_uptime(1_000_000)
    DAMAGE["deleted"](smid.folder / "state/smid.db")
    smid.start("healthy" if mended else "faulty")
    until(lambda: ("xid-95" in [it["reason"] for it in smid.status()["incidents"]]) is not mended)
    assert smid.run("check", "--prolog").returncode == (0 if mended else 2)

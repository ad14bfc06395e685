"""With no room for its store, smid still tells every output, and a restart loses nothing."""

import signal

import pytest

from tests.lab.disk import fill, needs_root, small_disk
from tests.lab.kubernetes import unique
from tests.lab.wait import stays, until

pytestmark = needs_root


def tell(smid, receiver):
    (smid.folder / "url").write_text(receiver.url)
    smid.configure(alerts={"webhook_url_file": "url"})


def heard(receiver, words):
    return sum(message["text"].count(words) for message in receiver.messages)


def is_out(smid):
    return smid.status()["repair"]["out_of_service"]


def reasons(smid):
    return {incident["reason"] for incident in smid.status()["incidents"]}


def restart(smid, folder, ending, freed):
    smid.stop(ending)
    if freed:
        (folder / "ballast").unlink()
    else:
        fill(folder)  # closing the store has made some room
    smid.start(None)
    until(lambda: smid.status()["source"] == "daemon" and is_out(smid))


def test_every_output_gets_each_event_at_once_and_only_once(smid, kube, search, receiver, alertmanagers):
    name, stream, alertmanager = smid.join(kube), unique("logs-smid"), alertmanagers()
    tell(smid, receiver)
    smid.configure(elasticsearch={"url": search.url, "data_stream": stream})
    smid.configure(alerts={"alertmanager": [alertmanager.url]})

    def indexed():
        return sorted((hit["_id"], hit["_source"]["event"]["action"]) for hit in search.documents(stream))

    def on_node():
        return [it["reason"] for it in kube.get(f"/api/v1/events?fieldSelector=involvedObject.name={name}")["items"]]

    with small_disk(smid) as folder:
        smid.start()
        fill(folder)
        smid.xid(0, 62)
        smid.do("drill")
        until(lambda: "node-cordoned" in dict(indexed()).values())
        until(lambda: "NodeCordoned" in on_node())
        until(lambda: any(alert["labels"]["alertname"] == "SmidDrill" for alert in alertmanager.firing()))
        assert "full" in smid.status()["problems"]["store"] and not smid.events("incident-opened")
        search.request("POST", f"/{stream}/_rollover")  # so that the server would take a twin
        (folder / "ballast").unlink()
        until(lambda: smid.events("store-recovered"))
        smid.stop()
        smid.start("faulty")
        until(lambda: indexed() == sorted((it["event"]["id"], it["event"]["action"]) for it in smid.events()))
        assert len(smid.events("incident-opened")) == 2
    assert sum(str(message.get("text")).count("Opened, faulty") for message in receiver.messages) == 1


@pytest.mark.parametrize(
    ("ending", "freed"), [(signal.SIGTERM, False), (signal.SIGKILL, False), (signal.SIGTERM, True)]
)
def test_a_restart_keeps_the_fault_and_the_events_though_the_kernel_log_has_moved_on(smid, receiver, ending, freed):
    smid.configure(mode="cordon")
    tell(smid, receiver)
    with small_disk(smid) as folder:
        smid.start()
        fill(folder)
        smid.xid(0, 62)
        until(lambda: is_out(smid) and heard(receiver, "Opened"))
        [incident] = smid.status()["incidents"]
        receiver.status = 503
        smid.do("drill")
        (smid.folder / "host/dev/kmsg").write_text("")
        restart(smid, folder, ending, freed)
        receiver.status = 200
        stays(lambda: is_out(smid), 2)
        assert smid.status()["incidents"] == [incident]
        until(lambda: heard(receiver, "a test fault"))
        (folder / "ballast").unlink(missing_ok=True)
        until(lambda: smid.events("node-cordoned"))
        smid.stop()
        assert [len(smid.events(action)) for action in ("incident-opened", "daemon-started")] == [2, 2]
    assert (heard(receiver, "Opened"), heard(receiver, "a test fault")) == (1, 1)
    assert not list(smid.folder.glob("smid.sock*"))


@pytest.mark.parametrize(("logged", "freed"), [(True, False), (True, True), (False, False)])
def test_with_nothing_kept_the_schedulers_mark_and_the_kernel_log_keep_the_node_out(smid, kube, logged, freed):
    smid.join(kube)
    with small_disk(smid) as folder:
        smid.start()
        fill(folder)
        smid.xid(0, 62)
        until(lambda: is_out(smid))
        smid.stop()
        for file in smid.folder.glob("smid.sock*"):
            file.unlink()
        if not logged:
            (smid.folder / "host/dev/kmsg").write_text("")
        restart(smid, folder, None, freed)
        until(lambda: ("xid-62" if logged else "cause-forgotten") in reasons(smid))
        stays(lambda: is_out(smid), 2)

"""No Kibana runs here. What it would ask is put to the real engine, about the events of real daemons."""

import copy
import json
import re
import runpy
from datetime import datetime

import pytest

from smid.model.event_filter import EventFilter
from smid.model.settings import ElasticsearchSettings
from smid.outputs.elasticsearch.client import search_events
from smid.outputs.elasticsearch.template import index_template
from tests.fleet.history import History
from tests.lab.commands import Commands, build_recorder
from tests.lab.kubernetes import unique
from tests.lab.prometheus import DEPLOY
from tests.lab.smid import Smid
from tests.lab.wait import until

TEXT = (DEPLOY / "kibana/smid.ndjson").read_text()
OBJECTS = {it["id"]: it for it in map(json.loads, TEXT.splitlines())}
DOCS = (DEPLOY.parent / "docs/events.md").read_text()
OLD, NEW = "570.86.15", "580.65.06"
TRAVELLER = "1650099999999"  # the serial of a GPU that fails in one node, and then in another


def fields_in(mapping, prefix=""):
    for name, field in mapping["properties"].items():
        yield from fields_in(field, f"{prefix}{name}.") if "properties" in field else [(prefix + name, field["type"])]


FIELDS = dict(fields_in(index_template("any")["template"]["mappings"]))


def query_of(saved):
    query = json.loads(saved["attributes"]["kibanaSavedObjectMeta"]["searchSourceJSON"])["query"]
    assert query["language"] == "lucene"
    return query["query"]


def aggs_of(saved):
    return json.loads(saved["attributes"].get("visState", "{}")).get("aggs", [])


class Fleet:
    """Three nodes. `a` and `b` share a leaf and a new driver; the repair works on `a`, and fails on `b`."""

    def __init__(self, folder, kube, search):
        self.search, self.stream, self.names, self.events = search, unique("logs-smid"), {}, {}
        recorder = build_recorder(folder)
        for name, leaf, driver, mode in (
            ("a", "su1", NEW, "repair"),
            ("b", "su1", NEW, "repair"),
            ("c", "su2", OLD, "observe"),
        ):
            smid = Smid(folder / name)
            self.names[name] = node = smid.join(kube, mode=mode)
            kube.patch_node(node, {"metadata": {"labels": {"smid.io/leaf": leaf}}})
            smid.configure(elasticsearch={"url": search.url, "data_stream": self.stream})
            smid.nvml._system |= {"driver": driver, "nvml": f"13.{driver}"}
            smid.nvml.install(driver)
            smid.nvml.set(0, serial=TRAVELLER if name != "c" else "1650011111111")
            Commands(recorder, smid.tree.path, "nvidia-smi", "systemctl").on("nvidia-smi", status=int(name == "b"))
            if name == "c":
                cgroup = "/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0"
                smid.nvml.set(0, pids=[smid.tree.add_gpu_process("train", "nvidia0", cgroup=cgroup)])
            try:
                self._fail(smid, {"a": "node-released", "b": "repair-stopped", "c": "repair-withheld"}[name])
                self.events[name] = events = smid.events()
                ids = {it["event"]["id"] for it in events}
                until(lambda ids=ids: ids <= {hit["_id"] for hit in search.documents(self.stream)}, 60)
            finally:
                smid.stop()
                print(smid.log.read_text())

    def _fail(self, smid, end):
        smid.start()
        until(lambda: smid.status()["position"]["leaf"])
        smid.do("drill")
        smid.xid(0, 48, "An uncorrectable double bit error")
        until(lambda: smid.events(end), 90, end)

    def _ask(self, id, clicked, **body):
        filters = [{"match_phrase": {field: value}} for field, value in clicked.items()]
        filters.append({"query_string": {"query": query_of(OBJECTS[id]), "analyze_wildcard": True}})
        return self.search.request("POST", f"/{self.stream}/_search", {"query": {"bool": {"filter": filters}}, **body})

    def hits(self, id, clicked=None):
        """A saved search, oldest first."""
        sort = [{field: order} for field, order in OBJECTS[id]["attributes"]["sort"]]
        return [hit["_source"] for hit in self._ask(id, clicked or {}, sort=sort, size=500)["hits"]["hits"]][::-1]

    def rows(self, id):
        """A table, with its aggregations nested as Kibana nests them. Each row is by column."""
        aggs = aggs_of(OBJECTS[id])
        metrics, buckets = ([it for it in aggs if it["schema"] == kind] for kind in ("metric", "bucket"))
        measured = {it["id"]: {it["type"]: {"field": it["params"]["field"]}} for it in metrics if it["type"] != "count"}
        inner = {}
        for it in reversed(buckets):
            params = it["params"]
            if it["type"] == "terms":
                by = params["orderBy"] if params["orderBy"] in measured else "_count"
                options = {"size": params["size"], "order": {by: params["order"]}}
            else:
                options = {"fixed_interval": params["interval"], "min_doc_count": params["min_doc_count"]}
            inner = {it["id"]: {it["type"]: {"field": params["field"], **options}, "aggs": measured | inner}}

        def walk(answer, left):
            if not left:
                count = {"value": answer["doc_count"]}
                return [{it["params"]["customLabel"]: answer.get(it["id"], count)["value"] for it in metrics}]
            label, found = left[0]["params"]["customLabel"], answer[left[0]["id"]]["buckets"]
            return [{label: bucket["key"]} | row for bucket in found for row in walk(bucket, left[1:])]

        return walk(self._ask(id, {}, size=0, aggs=inner)["aggregations"], buckets)

    def nodes(self, events):
        letters = {node: letter for letter, node in self.names.items()}
        return "".join(letters[it["host"]["name"]] for it in events)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, kube, search):
    return Fleet(tmp_path_factory.mktemp("fleet"), kube, search)


def columns(rows, *names):
    return [tuple(row[name] for name in names) for row in rows]


def test_the_file_is_what_its_script_writes():
    assert runpy.run_path(str(DEPLOY / "kibana/build.py"))["ndjson"]() == TEXT


def test_every_reference_and_panel_resolves():
    for saved in OBJECTS.values():
        assert all(OBJECTS[it["id"]]["type"] == it["type"] for it in saved["references"])
    for board in (OBJECTS["smid-outage"], OBJECTS["smid-fleet"]):
        panels = [f"{it['panelIndex']}:{it['panelRefName']}" for it in json.loads(board["attributes"]["panelsJSON"])]
        assert panels == [it["name"] for it in board["references"]]


@pytest.mark.parametrize("id", [id for id, it in OBJECTS.items() if it["type"] in ("search", "visualization")])
def test_every_field_is_in_the_template(id):
    saved = OBJECTS[id]
    aggregated = {it["params"]["field"] for it in aggs_of(saved) if it["type"] != "count"}
    named = re.findall(r"\b[a-z]+\.[a-z_]+\b", f"{query_of(saved)} {saved['attributes']['description']}")
    assert {*aggregated, *named, *saved["attributes"].get("columns", [])} <= FIELDS.keys()
    assert {FIELDS[field] for field in aggregated} <= {"keyword", "date", "long", "float"}


def test_the_daemons_use_no_field_that_the_template_or_the_docs_lack(fleet):
    [index] = fleet.search.request("GET", f"/{fleet.stream}/_mapping").values()
    assert dict(fields_in(index["mappings"])) == FIELDS
    assert [field for field in FIELDS if f"`{field}`" not in DOCS] == []


def test_what_happened_on_this_node(fleet):
    story = fleet.hits("smid-node", {"host.name": fleet.names["a"]})
    marks = ["incident-opened", "node-cordoned", "repair-verified", "node-released"]
    assert [it["event"]["action"] for it in story if it["event"]["action"] in marks] == marks
    assert set(fleet.nodes(story)) == {"a"}
    assert sorted(columns(fleet.rows("smid-by-node"), "Node", "Incidents")) == sorted(
        (it, 1) for it in fleet.names.values()
    )


def test_which_gpus_keep_failing_across_hosts(fleet):
    rows = columns(fleet.rows("smid-by-serial"), "Serial", "Incidents", "Nodes")
    assert rows == [(TRAVELLER, 2, 2), ("1650011111111", 1, 1)]
    assert fleet.nodes(fleet.hits("smid-gpus", {"smid.serial": TRAVELLER})) == "ab"


def test_which_jobs_were_hit(fleet):
    assert columns(fleet.rows("smid-by-workload"), "Workload", "Node", "Incidents") == [
        ("job 4711", fleet.names["c"], 1)
    ]
    assert fleet.nodes(fleet.hits("smid-jobs")) == "c"


def test_which_repairs_work(fleet):
    rows = columns(fleet.rows("smid-by-repair"), "Repair", "Outcome", "Times")
    assert sorted(rows) == [("reset-gpu", "done", 1), ("reset-gpu", "failed", 1)]
    assert fleet.nodes(fleet.hits("smid-repairs", {"smid.outcome": "done"})) == "a"


def test_what_failed_together_on_a_leaf_or_with_a_driver(fleet):
    on_leaf = fleet.hits("smid-together", {"smid.leaf": "su1"})
    assert fleet.nodes(on_leaf) == fleet.nodes(fleet.hits("smid-together", {"smid.driver": NEW})) == "ab"
    moments = {datetime.fromisoformat(it["@timestamp"]).timestamp() // 300 for it in on_leaf}
    su1 = [("su1", 2)] if len(moments) == 1 else [("su1", 1)] * 2
    assert columns(fleet.rows("smid-by-leaf"), "Leaf", "Nodes") == [*su1, ("su2", 1)]
    assert columns(fleet.rows("smid-by-driver"), "Driver", "Incidents", "Nodes") == [(NEW, 2, 2), (OLD, 1, 1)]


def test_drift_and_the_times_of_repairs(fleet):
    assert columns(fleet.rows("smid-drift-driver"), "Driver", "Nodes") == [(NEW, 2), (OLD, 1)]
    assert columns(fleet.rows("smid-by-model"), "Incidents", "Nodes") == [(3, 3)]
    [times] = fleet.rows("smid-times")
    assert (times["Reason"], times["Incidents"]) == ("xid-48", 3)
    assert 0 < times["To isolate, s"] < times["To recover, s"]
    assert columns(fleet.rows("smid-time-out"), "Node") == [(fleet.names["a"],)]


def test_waste_by_team_and_the_use_of_shared_gpus(fleet):
    stream = unique("logs-smid")
    history = History()
    history.use("n", 0, "pod ml/a", gpu_seconds=7200, idle_gpu_seconds=1800, peak_memory_mib=900, sharing="hami")
    history.index(fleet.search, stream)
    other = copy.copy(fleet)
    other.stream = stream
    assert other.rows("smid-waste") == [{"Team": "ml", "Unused GPU-seconds": 1800, "Held GPU-seconds": 7200}]
    assert columns(other.rows("smid-shares"), "Owner", "Peak memory, MiB") == [("job ml/a", 900)]


def test_the_clusters_search_tells_an_incident_as_its_node_does(fleet):
    settings = ElasticsearchSettings(url=fleet.search.url, data_stream=fleet.stream)
    incident = next(it["smid"]["incident"] for it in fleet.events["a"] if it["event"]["action"] == "node-cordoned")
    local = [it for it in fleet.events["a"] if it["smid"].get("incident") == incident]
    assert list(search_events(settings, EventFilter(incident=incident))) == local

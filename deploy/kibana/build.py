"""Writes smid.ndjson, whose JSON within JSON is no fit for editing by hand: `python deploy/kibana/build.py`.

Queries are in Lucene's syntax, which Kibana hands to the server as it is, so the tests run what Kibana would send.
"""

import json
from pathlib import Path

DATA_VIEW = "smid-events"
# The format of each kind in Kibana 8.9. A later Kibana migrates from there.
VERSIONS = {"index-pattern": "8.0.0", "search": "8.0.0", "visualization": "8.5.0", "dashboard": "8.9.0"}
INDEX = "kibanaSavedObjectMeta.searchSourceJSON.index"

REAL = "NOT smid.drill:true"
OPENED = f'event.action:"incident-opened" AND {REAL}'
# A serial or a workload may become known only after an incident has opened, so all of its events count.
BY_SERIAL = "_exists_:smid.incident AND _exists_:smid.serial"
HIT = "_exists_:smid.incident AND _exists_:smid.workloads"
# A remedy that ran ends in `repair-verified`, and one that could not in a failed step.
REPAIRED = 'event.action:"repair-verified" OR (event.action:"repair-step" AND smid.outcome:failed)'


def saved(kind, id, attributes, references=()):
    return {
        "type": kind,
        "id": id,
        "attributes": attributes,
        "references": list(references),
        "coreMigrationVersion": "8.8.0",
        "typeMigrationVersion": VERSIONS[kind],
    }


def over_events(kind, id, title, description, query, **attributes):
    source = {"query": {"query": query, "language": "lucene"}, "filter": [], "indexRefName": INDEX}
    attributes |= {"title": f"smid: {title}", "description": description}
    attributes["kibanaSavedObjectMeta"] = {"searchSourceJSON": json.dumps(source)}
    return saved(kind, f"smid-{id}", attributes, [{"name": INDEX, "type": "index-pattern", "id": DATA_VIEW}])


def search(id, title, description, query, columns):
    return over_events("search", id, title, description, query, columns=columns.split(), sort=[["@timestamp", "desc"]])


def table(id, title, description, query, metrics, rows):
    """The rows are ordered by the first metric."""
    aggs = [{"schema": "metric", **metric} for metric in metrics] + [{"schema": "bucket", **metric} for metric in rows]
    aggs = [{"id": str(number), "enabled": True, **agg} for number, agg in enumerate(aggs, 1)]
    params = {"perPage": 10, "showPartialRows": False, "showMetricsAtAllLevels": False, "showTotal": False}
    params |= {"showToolbar": False, "totalFunc": "sum", "percentageCol": "", "autoFitRowToContent": False}
    state = json.dumps({"title": f"smid: {title}", "type": "table", "params": params, "aggs": aggs})
    return over_events("visualization", id, title, description, query, visState=state, uiStateJSON="{}", version=1)


def agg(kind, label, **params):
    return {"type": kind, "params": {**params, "customLabel": label}}


def terms(label, field, size=50):
    return agg(
        "terms", label, field=field, size=size, order="desc", orderBy="1", otherBucket=False, missingBucket=False
    )


def moments(label, interval):
    return agg("date_histogram", label, field="@timestamp", interval=interval, min_doc_count=1, extended_bounds={})


INCIDENTS = agg("cardinality", "Incidents", field="smid.incident")
NODES = agg("cardinality", "Nodes", field="host.name")
FIRST, LAST = agg("min", "First", field="@timestamp"), agg("max", "Last", field="@timestamp")

TABLES = [
    table(
        "by-node",
        "Incidents by node",
        "Click a node to see what happened on it.",
        OPENED,
        [INCIDENTS, LAST],
        [terms("Node", "host.name"), terms("Reason", "smid.reason", 10)],
    ),
    table(
        "by-serial",
        "Devices that keep failing",
        "By serial number, in whichever nodes they have been.",
        BY_SERIAL,
        [INCIDENTS, NODES, LAST],
        [terms("Serial", "smid.serial")],
    ),
    table(
        "by-workload",
        "Workloads hit",
        "The pods, jobs and users that had a device when it failed.",
        HIT,
        [INCIDENTS, FIRST],
        [terms("Workload", "smid.workloads"), terms("Node", "host.name", 10)],
    ),
    table(
        "by-repair",
        "Repairs by outcome",
        "done: the fault was gone afterwards. failed: it was not, or the step itself failed.",
        REPAIRED,
        [agg("count", "Times")],
        [terms("Reason", "smid.reason"), terms("Repair", "smid.step", 20), terms("Outcome", "smid.outcome", 5)],
    ),
    table(
        "by-leaf",
        "Incidents at one moment, by leaf",
        "Many nodes in one row point to the switch. Kibana widens the moments over a long time range.",
        OPENED,
        [NODES, FIRST, LAST],
        [terms("Leaf", "smid.leaf"), moments("Moment", "5m")],
    ),
    table(
        "by-driver",
        "Incidents by driver version",
        "A reason that starts with one version points to the driver.",
        OPENED,
        [INCIDENTS, NODES, FIRST],
        [terms("Driver", "smid.driver", 10), terms("Reason", "smid.reason", 10)],
    ),
]
INVENTORY, USE = 'event.action:"inventory"', 'event.action:"gpu-use"'
DRIFTING = {
    "driver": "Driver",
    "vbios": "VBIOS",
    "nic_firmware": "NIC firmware",
    "kernel": "Kernel",
    "ecc": "ECC",
    "power_limit": "Power limit",
    "port_rate": "Port rate",
    "memory_gib": "Memory in GiB",
}
HELD = agg("sum", "Held GPU-seconds", field="smid.gpu_seconds")
FLEET_TABLES = [
    table(
        "by-model",
        "Incidents by GPU model",
        "The tables of drift show how many nodes have each model.",
        OPENED,
        [INCIDENTS, NODES],
        [terms("Model", "smid.model", 20)],
    ),
    table(
        "times",
        "Times by reason",
        "Means. To recover is to the incident's closing.",
        f'event.action:("incident-opened" OR "node-cordoned" OR "incident-closed") AND {REAL}',
        [
            INCIDENTS,
            *(agg("avg", f"To {verb}, s", field=f"smid.{verb}_seconds") for verb in ("detect", "isolate", "recover")),
        ],
        [terms("Reason", "smid.reason")],
    ),
    table(
        "time-out",
        "Time out of service",
        "Counted when a node comes back.",
        'event.action:"node-released" AND _exists_:smid.incident',
        [agg("sum", "Seconds", field="smid.recover_seconds"), INCIDENTS],
        [terms("Node", "host.name")],
    ),
    table(
        "waste",
        "Held but unused, by team",
        "A team is a Slurm account, a namespace or a user.",
        USE,
        [agg("sum", "Unused GPU-seconds", field="smid.idle_gpu_seconds"), HELD],
        [terms("Team", "smid.teams")],
    ),
    table(
        "shares",
        "Real use of shared GPUs",
        "The peaks that a HAMi share or a MIG profile must fit.",
        f"{USE} AND _exists_:smid.sharing",
        [
            HELD,
            agg("max", "Peak memory, MiB", field="smid.peak_memory_mib"),
            agg("max", "Peak busy, %", field="smid.peak_busy"),
        ],
        [terms("Owner", "smid.owners"), terms("Model", "smid.model", 5)],
    ),
    *(
        table(
            f"drift-{field.replace('_', '-')}",
            f"Drift: {label}",
            "Set the time range to the last day. Click a rare value to see its nodes.",
            INVENTORY,
            [NODES],
            [terms("Model", "smid.model", 20), terms(label, f"smid.{field}", 20)],
        )
        for field, label in DRIFTING.items()
    ),
]
SEARCHES = [
    search(
        "node",
        "What happened on this node?",
        "Add a filter on host.name.",
        REAL,
        "host.name event.action smid.incident message smid.lines",
    ),
    search(
        "gpus",
        "Which GPUs keep failing?",
        "Add a filter on smid.serial to follow one from node to node.",
        f"{OPENED} AND _exists_:smid.serial",
        "smid.serial host.name smid.pci smid.reason smid.firmware message",
    ),
    search(
        "jobs",
        "Which jobs were hit?",
        "Add a filter on smid.workloads.",
        f'{HIT} AND event.action:("incident-opened" OR "incident-escalated" OR "incident-closed" OR "node-cordoned")',
        "smid.workloads host.name smid.incident event.action message",
    ),
    search(
        "repairs",
        "Which repairs work?",
        "Each repair's end.",
        REPAIRED,
        "host.name smid.reason smid.step smid.outcome message",
    ),
    search(
        "together",
        "What failed together?",
        "Add a filter on smid.leaf, smid.nvlink_domain or smid.driver.",
        OPENED,
        "smid.leaf smid.nvlink_domain smid.driver host.name smid.reason message",
    ),
    search(
        "blame",
        "Was it the node or my code?",
        "Add a filter on smid.workloads, smid.owners or smid.evicted. A finding with restart-app is the application's.",
        f"(_exists_:smid.workloads OR _exists_:smid.evicted) AND NOT {USE}",
        "smid.workloads smid.evicted host.name event.action smid.reason smid.severity smid.action message",
    ),
]


def dashboard(name, title, tables, days):
    """The tables in two columns, and below them the events that the filters leave."""
    places = [{"x": 24 * (at % 2), "y": 15 * (at // 2), "w": 24, "h": 15} for at in range(len(tables))]
    places.append({"x": 0, "y": places[-1]["y"] + 15, "w": 48, "h": 24})
    panels, references = [], []
    for shown, place in zip([*tables, SEARCHES[0]], places, strict=True):
        id, kind = shown["id"], shown["type"]
        panel = {"version": "8.9.0", "type": kind, "gridData": place | {"i": id}, "panelIndex": id}
        panels.append(panel | {"embeddableConfig": {}, "panelRefName": f"panel_{id}"})
        references.append({"name": f"{id}:panel_{id}", "type": kind, "id": id})
    source = {"query": {"query": "", "language": "kuery"}, "filter": []}
    attributes = {
        "title": f"smid: {title}",
        "description": "Click any value to filter the whole dashboard by it.",
        "panelsJSON": json.dumps(panels),
        "optionsJSON": json.dumps({"useMargins": True, "hidePanelTitles": False}),
        "timeRestore": True,
        "timeFrom": f"now-{days}d",
        "timeTo": "now",
        "version": 1,
        "kibanaSavedObjectMeta": {"searchSourceJSON": json.dumps(source)},
    }
    return saved("dashboard", f"smid-{name}", attributes, references)


def ndjson():
    view = saved("index-pattern", DATA_VIEW, {"title": "logs-smid-*", "name": "smid", "timeFieldName": "@timestamp"})
    boards = [
        dashboard("outage", "After an outage", TABLES, 7),
        dashboard("fleet", "The fleet's month", [*TABLES[:2], TABLES[3], *FLEET_TABLES], 30),
    ]
    return "".join(json.dumps(saved) + "\n" for saved in [view, *SEARCHES, *TABLES, *FLEET_TABLES, *boards])


if __name__ == "__main__":
    Path(__file__).with_name("smid.ndjson").write_text(ndjson())

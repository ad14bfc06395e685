"""Tallies as composite aggregations, which come in pages and so have no limit."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from ...model.event_filter import EventFilter
from ...model.settings import ElasticsearchSettings
from ...model.tally import Row, Tally, path_of
from .client import Document, query_of, reading

if TYPE_CHECKING:
    from elasticsearch import Elasticsearch

_PAGE = 25_000  # groups of an answer, or ids of a query; the server allows 65,535
_AT_ONCE = 4
_TIMEOUT = 120
_SPANS = Tally((), ("backing_index",), (("min", "time"), ("max", "time")))
_COPIES = Tally((), ("event_id", "backing_index"))


def aggregate(
    settings: ElasticsearchSettings, tallies: Sequence[Tally], since: float | None, until: float
) -> dict[Tally, list[Row]]:
    with reading(settings) as client, ThreadPoolExecutor(_AT_ONCE) as pool:
        patient = client.options(request_timeout=_TIMEOUT)

        def rows(tally: Tally) -> list[Row]:
            wanted = EventFilter(None if tally.whole_past else since, until, job=tally.job, actions=tally.events)
            query = _query(tally, wanted)
            if any(how == "sum" for how, _ in tally.measures):  # nothing else would notice a twin
                query["bool"]["must_not"] += _twins(patient, settings.data_stream, tally, wanted)
            return list(_rows(patient, settings.data_stream, tally, query))

        return dict(zip(tallies, pool.map(rows, tallies), strict=True))


def _query(tally: Tally, wanted: EventFilter) -> Document:
    query = query_of(wanted)
    filters = query["bool"]["filter"]
    filters += [{"exists": {"field": path_of(tally.having)}}] if tally.having else []
    filters += [{"term": {"smid.outcome": tally.outcome}}] if tally.outcome else []
    filters += [{"match_phrase": {"message": tally.phrase}}] if tally.phrase else []
    query["bool"]["must_not"].append({"term": {"smid.drill": True}})
    return query


def _twins(client: "Elasticsearch", stream: str, tally: Tally, wanted: EventFilter) -> list[Document]:
    """Queries for the later copies of events, which a stream takes if it has rolled over since a reply was lost.

    Twins have one time, so there can be some only where the times of two backing indices overlap.
    """
    spans = _rows(client, stream, _SPANS, _query(tally, wanted))
    twins: dict[str, list[str]] = defaultdict(list)
    reach = -math.inf
    for first, last in sorted(span[1:] for span in spans):
        if first <= reach:
            overlap = replace(wanted, since=first / 1000, until=min(last, reach) / 1000)
            for (before, _), (event, index) in pairwise(_rows(client, stream, _COPIES, _query(tally, overlap))):
                if event and event == before:
                    twins[index].append(event)
        reach = max(reach, last)
    return [
        {"bool": {"filter": [{"term": {"_index": index}}, {"terms": {"event.id": ids[at : at + _PAGE]}}]}}
        for index, ids in twins.items()
        for at in range(0, len(ids), _PAGE)
    ]


def _rows(client: "Elasticsearch", index: str, tally: Tally, query: Document) -> Iterator[Row]:
    # Each name is repeated in every group of the answer, so they are mere numbers.
    keys, measures = [str(at) for at in range(len(tally.by))], [str(at) for at in range(len(tally.measures))]
    sources = [
        {key: {"terms": {"field": path_of(name), "missing_bucket": True}}}
        for key, name in zip(keys, tally.by, strict=True)
    ]
    inner: Document = {
        key: {how: {"field": path_of(name)}} for key, (how, name) in zip(measures, tally.measures, strict=True)
    }
    kept = ["key", *(f"{key}.value" for key in measures)]
    if tally.latest:
        inner["latest"] = {
            "top_hits": {
                "size": 1,
                "sort": [{"@timestamp": "desc"}, {"event.sequence": {"order": "desc", "unmapped_type": "long"}}],
                "_source": [*map(path_of, tally.latest)],
            }
        }
        kept.append("latest.hits.hits._source")
    composite: Document = {"size": _PAGE, "sources": sources}
    while True:
        answer = client.search(
            index=index,
            query=query,
            aggs={"rows": {"composite": composite, "aggs": inner}},
            size=0,
            allow_partial_search_results=False,
            track_total_hits=False,
            filter_path=[
                "took",
                "aggregations.rows.after_key",
                *(f"aggregations.rows.buckets.{path}" for path in kept),
            ],
        ).body
        found = answer["aggregations"]["rows"] if answer.keys() != {"took"} else {}
        groups = found.get("buckets", ())
        for group in groups:
            values = (group.get(key, {}).get("value") for key in measures)
            row = (*map(group["key"].get, keys), *(None if value is None else round(value) for value in values))
            if tally.latest:
                row += (
                    group.get("latest", {}).get("hits", {}).get("hits", [{}])[0].get("_source", {}).get("smid", {}),
                )
            yield row
        if len(groups) < _PAGE:
            return
        composite["after"] = found["after_key"]

"""The whole cluster's events, read back from Elasticsearch."""

from typing import Any

from ...model.settings import ElasticsearchSettings
from .client import connect, failure

MOST_EVENTS = 10_000  # the server's own limit on one answer


def search_events(
    settings: ElasticsearchSettings,
    *,
    since: float | None,
    until: float | None,
    node: str | None,
    gpu: str | None,
    reason: str | None,
    incident: str | None,
    limit: int,
) -> list[dict[str, Any]]:
    """The newest `limit` events that match, at most `MOST_EVENTS`, oldest first. Times are seconds since the epoch."""
    from elasticsearch import ApiError, TransportError

    filters = [_any_of(node, "host.name")] if node else []
    filters += [_any_of(gpu, "smid.pci", "smid.uuid", "smid.serial")] if gpu else []
    filters += [_any_of(reason, "smid.reason", "smid.signal")] if reason else []
    filters += [_any_of(incident, "smid.incident")] if incident else []
    if times := {bound: round(time * 1000) for bound, time in (("gte", since), ("lte", until)) if time is not None}:
        filters.append({"range": {"@timestamp": {**times, "format": "epoch_millis"}}})
    try:
        with connect(settings) as client:
            found = client.search(
                index=settings.data_stream,
                query={"bool": {"filter": filters}},
                # A node's events of one millisecond were indexed in the order in which they happened.
                sort=[{"@timestamp": "desc"}, {"_doc": "desc"}],
                size=min(limit, MOST_EVENTS),
                allow_partial_search_results=False,
                track_total_hits=False,
            )
        return [hit["_source"] for hit in reversed(found["hits"]["hits"])]
    except (ApiError, TransportError) as error:
        raise failure(settings, error) from None
    except (KeyError, TypeError):
        raise failure(settings, "answered, but not as Elasticsearch does") from None


def _any_of(value: str, *fields: str) -> dict[str, Any]:
    return {"bool": {"should": [{"term": {field: value}} for field in fields], "minimum_should_match": 1}}

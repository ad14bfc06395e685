"""Connects to Elasticsearch and searches its events. Failures come in words that hold no secret."""

import logging
import re
from typing import TYPE_CHECKING, Any

from ...model.errors import SmidError
from ...model.settings import ElasticsearchSettings
from ...model.text import printable
from ...support.client import trusting
from ...support.secrets import read_secret
from ...support.urls import hide, shown, split_query, with_query

if TYPE_CHECKING:
    from elasticsearch import Elasticsearch

_TIMEOUT = 15.0
_PORTLESS = re.compile(r"^https?://(?:\[[^]]*\]|[^:/?#]+)(?=[/?#]|$)")
MOST_EVENTS = 10_000  # the server's own limit on one answer


def connect(settings: ElasticsearchSettings) -> "Elasticsearch":
    from elastic_transport import Urllib3HttpNode
    from elasticsearch import Elasticsearch

    for name in ("elastic_transport", "urllib3.connection", "urllib3.connectionpool"):
        logging.getLogger(name).setLevel(logging.ERROR)  # they would log every try of an outage, with its URL
    url, query = split_query(address(settings))

    class QueryNode(Urllib3HttpNode):
        """Adds the URL's query, which the client would drop, to each request."""

        def perform_request(self, method: str, target: str, *more: Any, **named: Any) -> Any:
            return super().perform_request(method, with_query(target, query), *more, **named)

    options: dict[str, Any] = {}
    if settings.api_key_file:
        options["api_key"] = read_secret(settings.api_key_file)
        if not options["api_key"].isascii():
            raise SmidError(f"{settings.api_key_file} must hold the API key in its encoded form")
    elif settings.username:
        password = read_secret(settings.password_file) if settings.password_file else ""
        options["basic_auth"] = (settings.username, password)
    if settings.ca_file and url.startswith("https:"):
        options["ssl_context"] = trusting(settings.ca_file)
    try:
        return Elasticsearch(url, node_class=QueryNode, request_timeout=_TIMEOUT, max_retries=0, **options)
    except ValueError:
        raise failure(settings, "this is no address") from None


def address(settings: ElasticsearchSettings) -> str:
    """The cloud id's address, or else `url`; with a port, which the client wants even where the scheme implies it."""
    if settings.cloud_id:
        from elastic_transport.client_utils import parse_cloud_id

        try:
            found = parse_cloud_id(settings.cloud_id).es_address
        except ValueError:
            found = None
        if not found:
            raise SmidError("elasticsearch.cloud_id is no cloud id; copy it whole from the deployment's page")
        return printable(f"https://{found[0]}:{found[1]}")
    return _PORTLESS.sub(rf"\g<0>:{443 if settings.url.startswith('https:') else 80}", settings.url)


def failure(settings: ElasticsearchSettings, error: Exception | str) -> SmidError:
    return SmidError(f"{shown(address(settings))}: {quoted(settings, error)}")


def quoted(settings: ElasticsearchSettings, error: Exception | str) -> str:
    """The client's or the server's words, fit to be shown."""
    return printable(hide(error if isinstance(error, str) else _cause(error), settings.url), 300)


def _cause(error: Exception) -> str:
    """Never the body of a 401 or of a proxy's page, which may quote the credentials."""
    from elasticsearch import ApiError, SerializationError

    if isinstance(error, ApiError):
        kind = error.body.get("error") if isinstance(error.body, dict) else None
        if error.status_code == 401:
            return "answered 401: check the API key, or the user name and password"
        if isinstance(kind, dict):
            return f"answered {error.status_code}: {kind.get('type')}: {kind.get('reason')}"
        return f"answered {error.status_code}, and not as Elasticsearch does"
    if isinstance(error, SerializationError):
        return "answered, but not as Elasticsearch does"
    return str(getattr(error, "message", error))  # the error's own text is a bare "Connection error"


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
    """The newest `limit` events that match, at most `MOST_EVENTS`, oldest first. Times are seconds since the epoch.

    Each comes once, though a data stream takes an event again if it has rolled over since a reply was lost.
    """
    from elasticsearch import ApiError, TransportError

    filters = [_any_of(node, "host.name")] if node else []
    filters += [_any_of(gpu, "smid.pci", "smid.uuid", "smid.serial")] if gpu else []
    filters += [_any_of(reason, "smid.reason", "smid.signal")] if reason else []
    filters += [_any_of(incident, "smid.incident")] if incident else []
    if times := {bound: round(time * 1000) for bound, time in (("gte", since), ("lte", until)) if time is not None}:
        filters.append({"range": {"@timestamp": {**times, "format": "epoch_millis"}}})
    events: dict[str, dict[str, Any]] = {}
    size, after = min(limit, MOST_EVENTS), None
    try:
        with connect(settings) as client:
            while len(events) < size:
                hits = client.search(
                    index=settings.data_stream,
                    query={"bool": {"filter": filters}},
                    # A node's events of one millisecond were indexed in the order in which they happened.
                    sort=[{"@timestamp": "desc"}, {"_index": "desc"}, {"_doc": "desc"}],
                    search_after=after,
                    size=size,
                    allow_partial_search_results=False,
                    track_total_hits=False,
                )["hits"]["hits"]
                for hit in hits:
                    events.setdefault(hit["_source"]["event"]["id"], hit["_source"])
                if len(hits) < size:
                    break
                after = hits[-1]["sort"]
        return list(events.values())[:size][::-1]
    except (ApiError, TransportError) as error:
        raise failure(settings, error) from None
    except (KeyError, TypeError):
        raise failure(settings, "answered, but not as Elasticsearch does") from None


def _any_of(value: str, *fields: str) -> dict[str, Any]:
    return {"bool": {"should": [{"term": {field: value}} for field in fields], "minimum_should_match": 1}}

"""Connects to Elasticsearch and searches its events. Failures come in words that hold no secret."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from ...model.errors import SmidError
from ...model.event_filter import JOB_FIELDS, EventFilter
from ...model.event_types import BOOKKEEPING, EventType
from ...model.settings import ElasticsearchSettings
from ...model.text import printable
from ...support.client import trusting
from ...support.secrets import read_secret
from ...support.urls import hide, shown, split_query, with_query

if TYPE_CHECKING:
    from elasticsearch import Elasticsearch

_TIMEOUT = 15.0
_PORTLESS = re.compile(r"^https?://(?:\[[^]]*\]|[^:/?#]+)(?=[/?#]|$)")
_PAGE = 2000

Document = dict[str, Any]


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
    if url.startswith("https:"):  # the client itself would trust its own list, and not the host's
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


@contextmanager
def reading(settings: ElasticsearchSettings) -> Iterator["Elasticsearch"]:
    """A client whose failures are smid's own errors."""
    from elasticsearch import ApiError, TransportError

    try:
        with connect(settings) as client:
            yield client
    except (ApiError, TransportError) as error:
        raise failure(settings, error) from None
    except (KeyError, TypeError):
        raise failure(settings, "answered, but not as Elasticsearch does") from None


def search_events(settings: ElasticsearchSettings, wanted: EventFilter, limit: int | None = None) -> Iterator[Document]:
    """The events that match, oldest first: all of them, or the newest `limit`."""
    if limit is None:
        return _in_order(settings, wanted, "asc", _PAGE)
    return reversed(list(islice(_in_order(settings, wanted, "desc", min(limit, _PAGE)), limit)))


def events_for_dossier(settings: ElasticsearchSettings, node: str, incident: str) -> list[Document]:
    """One incident's events, or else the node's story with its last inventory."""
    wanted = EventFilter(nodes=frozenset({node, node.lower()}), incident=incident or None)
    story = list(search_events(settings, replace(wanted, bookkeeping=False), _PAGE))
    return story if incident else [*search_events(settings, replace(wanted, actions=(EventType.INVENTORY,)), 1), *story]


def _in_order(settings: ElasticsearchSettings, wanted: EventFilter, order: str, size: int) -> Iterator[Document]:
    """Each comes once, though a data stream takes an event again if it has rolled over since a reply was lost."""
    # Events without a sequence were indexed in the order in which they happened.
    ties: list[Document] = [
        {"event.sequence": {"order": order, "unmapped_type": "long", "missing": 0}},
        {"_index": order},
        {"_doc": order},
    ]
    after, moment, seen = None, None, set[str]()
    with reading(settings) as client:
        while True:
            hits = client.search(
                index=settings.data_stream,
                query=query_of(wanted),
                sort=[{"@timestamp": order}, *ties],
                search_after=after,
                size=size,
                allow_partial_search_results=False,
                track_total_hits=False,
            )["hits"]["hits"]
            for hit in hits:
                if hit["sort"][0] != moment:
                    moment, seen = hit["sort"][0], set()
                if (id := hit["_source"]["event"]["id"]) not in seen:
                    seen.add(id)
                    yield {**hit["_source"], "smid": hit["_source"].get("smid", {})}  # logsdb drops an empty object
            if len(hits) < size:
                return
            after = hits[-1]["sort"]


def query_of(wanted: EventFilter) -> Document:
    filters: list[Document] = [{"terms": {"host.name": sorted(wanted.nodes)}}] if wanted.nodes else []
    filters += [{"terms": {"event.action": wanted.actions}}] if wanted.actions else []
    filters += [_any_of("term", [wanted.gpu], "pci", "uuid", "serial")] if wanted.gpu else []
    filters += [_any_of("term", [wanted.reason], "reason", "signal")] if wanted.reason else []
    filters += [_any_of("term", [wanted.incident], "incident")] if wanted.incident else []
    filters += [_any_of("wildcard", wanted.job.patterns, *JOB_FIELDS)] if wanted.job else []
    if times := {bound: time for bound, time in (("gte", wanted.since), ("lte", wanted.until)) if time is not None}:
        milliseconds = {bound: round(time * 1000) for bound, time in times.items()}
        filters.append({"range": {"@timestamp": {**milliseconds, "format": "epoch_millis"}}})
    return {
        "bool": {
            "filter": filters,
            "must_not": [] if wanted.bookkeeping else [{"terms": {"event.action": BOOKKEEPING}}],
        }
    }


def _any_of(kind: str, values: Sequence[str], *fields: str) -> Document:
    choices = [{kind: {f"smid.{field}": value}} for field in fields for value in values]
    return {"bool": {"should": choices, "minimum_should_match": 1}}

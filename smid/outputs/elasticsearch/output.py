"""Events from the store to a data stream, in order, each under its own id so that a retry makes no twin."""

import logging
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ...model.settings import ElasticsearchSettings
from ...model.status import Status
from ...store.outbox import Outbox
from ..base import Output
from .client import connect, failure, quoted
from .template import index_template, lifecycle

if TYPE_CHECKING:
    from elasticsearch import Elasticsearch

log = logging.getLogger(__name__)

REJECTED_FILE = "elasticsearch-rejected.jsonl"
_REJECTED_BYTES = 4 << 20  # past this the file makes way for a new one, and its predecessor goes
_REJECTED = "elasticsearch_rejected_events"
_BATCH = 500
# These come with status 400 as a malformed event does, but would meet every event until an administrator mends them.
_SERVERS_FAULT = re.compile(
    "index_closed_exception|invalid_index_name_exception|validation_exception"
    "|illegal_argument_exception: (Validation Failed|pipeline with id|no write index)"
)


class ElasticsearchOutput(Output):
    name = "elasticsearch"
    period = 60.0

    def __init__(
        self,
        settings: ElasticsearchSettings,
        outbox: Outbox,
        folder: Path | None = None,
        counters: Counter[str] | None = None,
    ) -> None:
        """Events that the server will never take are copied into `folder`, and counted in `counters`."""
        super().__init__(outbox)
        self._settings = settings
        self._outbox = outbox
        self._folder = folder
        self._counters = Counter[str]() if counters is None else counters
        self._counters[_REJECTED] = 0
        self._client: Elasticsearch | None = None

    def converge(self, status: Status) -> None:
        from elasticsearch import ApiError, TransportError

        try:
            if self._client is None:
                self._client = connect(self._settings)
                self._install_template(self._client)
            while batch := self._outbox.unsent(_BATCH):
                self._ship(self._client, batch)
        except (ApiError, TransportError) as error:
            self.close()  # the next try reads the secrets again, and restores the template of a rebuilt cluster
            raise failure(self._settings, error) from None

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _install_template(self, client: "Elasticsearch") -> None:
        from elasticsearch import AuthorizationException

        name, retention = self._settings.data_stream, self._settings.retention
        try:
            if not (retention and self._install_with_retention(client, retention)):
                client.indices.put_index_template(name=name, **index_template(name))
        except AuthorizationException:
            log.info("smid may not install the index template %s, and relies on one that is there", name)

    def _install_with_retention(self, client: "Elasticsearch", retention: float) -> bool:
        """False if the server has no data stream lifecycle, which is no reason to ship nothing."""
        from elasticsearch import AuthorizationException, BadRequestError, NotFoundError

        name, installed = self._settings.data_stream, False
        try:
            client.indices.put_index_template(name=name, **index_template(name, retention))
            installed = True
            client.indices.put_data_lifecycle(name=name, **lifecycle(retention))  # a template shapes only new streams
        except NotFoundError:
            pass
        except (BadRequestError, AuthorizationException) as error:
            why = quoted(self._settings, error)
            log.warning("Elasticsearch refused the retention, and events are sent anyway: %s", why)
        return installed

    def _ship(self, client: "Elasticsearch", batch: list[tuple[int, bytes]]) -> None:
        from elasticsearch import ApiError

        lines: list[Any] = []
        for _, body in batch:
            lines += [{"create": {"_id": msgspec.json.decode(body)["event"]["id"]}}, body]
        try:
            items = [
                item["create"] for item in client.bulk(index=self._settings.data_stream, operations=lines)["items"]
            ]
        except ApiError as error:
            if error.status_code != 413:
                raise
            if len(batch) > 1:
                self._ship(client, batch[: len(batch) // 2])
                self._ship(client, batch[len(batch) // 2 :])
                return
            items = [{"status": 400, "error": {"reason": "too large for the server"}}]
        self._settle(batch, items)

    def _settle(self, batch: list[tuple[int, bytes]], items: list[dict[str, Any]]) -> None:
        """Acknowledge up to the first event that must be sent again."""
        done = None
        try:
            for (position, body), item in zip(batch, items, strict=True):
                error = item.get("error", {})
                reason = str(error.get("reason"))
                if item.get("failure_store") == "used":  # a rejection, though it comes as a success
                    self._set_aside(msgspec.json.decode(body), "the server put it in the data stream's failure store")
                elif item["status"] == 400 and not _SERVERS_FAULT.match(f"{error.get('type')}: {reason}"):
                    self._set_aside(msgspec.json.decode(body), quoted(self._settings, reason))
                elif item["status"] >= 300 and item["status"] != 409:
                    if item["status"] in (401, 403, 404):
                        self.close()
                    raise failure(self._settings, f"answered {item['status']}: {reason}")
                done = position
        finally:
            if done is not None:
                self._outbox.acknowledge(done)

    def _set_aside(self, event: dict[str, Any], reason: str) -> None:
        self._counters[_REJECTED] += 1
        where = "it stays in `smid events`"
        if self._folder:
            path = self._folder / REJECTED_FILE
            try:
                if path.exists() and path.stat().st_size > _REJECTED_BYTES:
                    path.replace(f"{path}.1")
                with path.open("ab") as file:
                    file.write(msgspec.json.encode({"rejected": reason, "document": event}) + b"\n")
                where = f"it is set aside in {path}"
            except OSError as error:  # a full disk must not hold up the events behind this one
                where += f", since {path} cannot be written: {error.strerror}"
        log.warning("Elasticsearch rejected event %s (%s); %s", event["event"]["id"], reason, where)

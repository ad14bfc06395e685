"""Events from the store to a data stream, in order, each under its own id so that a retry makes no twin."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from ..model.errors import SmidError
from ..model.settings import ElasticsearchSettings
from ..model.status import Status
from ..model.text import printable
from ..store.outbox import Outbox
from .base import Output
from .elasticsearch_template import index_template

if TYPE_CHECKING:
    from elasticsearch import Elasticsearch

log = logging.getLogger(__name__)

_BATCH = 500
_TIMEOUT = 15.0


class ElasticsearchOutput(Output):
    name = "elasticsearch"
    period = 60.0

    def __init__(self, settings: ElasticsearchSettings, outbox: Outbox) -> None:
        super().__init__()
        self.rejected = 0  # events that the server will never take
        self._settings = settings
        self._outbox = outbox
        self._client: Elasticsearch | None = None

    def converge(self, status: Status) -> None:
        from elasticsearch import ApiError, TransportError

        try:
            if self._client is None:
                self._client = self._connect()
                self._install_template(self._client)
            while batch := self._outbox.unsent(_BATCH):
                self._ship(self._client, batch)
        except (ApiError, TransportError) as error:
            self.close()  # the next try reads the secrets again, and restores the template of a rebuilt cluster
            raise SmidError(f"{self._settings.url}: {_cause(error)}") from None

    def close(self) -> None:
        if self._client:
            self._client.close()
        self._client = None

    def _connect(self) -> "Elasticsearch":
        from elasticsearch import Elasticsearch

        logging.getLogger("elastic_transport").setLevel(logging.ERROR)  # it would log every try of an outage
        settings = self._settings
        options: dict[str, Any] = {}
        if settings.api_key_file:
            options["api_key"] = _secret(settings.api_key_file)
        elif settings.username:
            password = _secret(settings.password_file) if settings.password_file else ""
            options["basic_auth"] = (settings.username, password)
        if settings.ca_file and settings.url.startswith("https:"):
            options["ca_certs"] = str(settings.ca_file)
        return Elasticsearch(_with_port(settings.url), request_timeout=_TIMEOUT, max_retries=0, **options)

    def _install_template(self, client: "Elasticsearch") -> None:
        from elasticsearch import AuthorizationException

        name = self._settings.data_stream
        try:
            client.indices.put_index_template(name=name, **index_template(name))
        except AuthorizationException:
            log.info("smid may not install the index template %s, and relies on one that is there", name)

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
            for (position, _), item in zip(batch, items, strict=True):
                error = item.get("error", {})
                reason = printable(str(error.get("reason")), 200)
                # A closed index answers 400 too, which is no fault of the event.
                if item["status"] == 400 and error.get("type") != "index_closed_exception":
                    self.rejected += 1
                    log.warning("Elasticsearch rejected event %s: %s", item.get("_id", position), reason)
                elif item["status"] >= 300 and item["status"] != 409:
                    if item["status"] in (401, 403, 404):
                        self.close()
                    raise SmidError(f"{self._settings.url}: answered {item['status']}: {reason}")
                done = position
        finally:
            if done is not None:
                self._outbox.acknowledge(done)


def _secret(path: Path) -> str:
    try:
        secret = path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError as error:
        raise SmidError(f"cannot read {path}: {error.strerror}") from None
    if not secret or not secret.isprintable():  # the HTTP library would quote it in its complaint
        raise SmidError(f"{path} must hold one line: the secret")
    return secret


def _with_port(url: str) -> str:
    """The client wants a port even where the scheme implies one."""
    scheme, _, rest = url.partition("://")
    host, slash, path = rest.partition("/")
    if ":" in host.rpartition("]")[2]:
        return url
    return f"{scheme}://{host}:{443 if scheme == 'https' else 80}{slash}{path}"


def _cause(error: Exception) -> str:
    """Never the body of a 401 or of a proxy's page, which may quote the credentials."""
    from elasticsearch import ApiError

    if isinstance(error, ApiError):
        kind = error.body.get("error") if isinstance(error.body, dict) else None
        if error.status_code == 401:
            return "answered 401: check the API key, or the user name and password"
        if isinstance(kind, dict):
            return f"answered {error.status_code}: {kind.get('type')}: {kind.get('reason')}"
        return f"answered {error.status_code}, and not as Elasticsearch does"
    return str(next(iter(getattr(error, "errors", ())), error))

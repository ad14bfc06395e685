"""Raw JSON to the API server."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import urllib3

from ... import __version__
from ...model.text import printable
from ...support import urls
from ..base import Advance, ClusterError
from .credentials import Credentials, CredentialSource

Object = dict[str, Any]

NODES = "/api/v1/nodes"

JSON = "application/json"
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

CONFLICT_TRIES = 10  # of a compare-and-set

_TIMEOUT = 10.0
_LONGEST_QUIET = 60.0  # whatever Retry-After asks


class ApiRefusal(ClusterError):
    """The server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {printable(message, 300)}")
        self.status = status


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Suppress a refusal with one of these statuses."""
    try:
        yield
    except ApiRefusal as error:
        if error.status not in statuses:
            raise


@dataclass(frozen=True)
class Listing:
    items: list[Object]
    metadata: Object
    now: float  # by the server's clock, which every node shares

    @property
    def version(self) -> str:
        return str(self.metadata["resourceVersion"])


class Api:
    """Safe on any thread. Every failure is a `ClusterError`."""

    def __init__(self, kubeconfig: Path | None, *, read_apart: bool = False) -> None:
        self._source = CredentialSource(kubeconfig, read_apart)
        self._loading = threading.Lock()
        self._client: tuple[Credentials, urllib3.PoolManager] | None = None
        self._quiet_until = 0.0

    def call(self, method: str, path: str, body: Object | None = None, content_type: str = JSON) -> Object:
        return _decode(self._request(method, path, body, {"Content-Type": content_type}).data)

    def ask_once(self, path: str, body: Object) -> None:
        """A POST whose 429 is an answer about the request, and no plea to slow down."""
        self._request("POST", path, body, {"Content-Type": JSON}, retry_429=False)

    def list(self, path: str, accept: str = JSON, **query: object) -> Listing:
        reply = self._request("GET", f"{path}?{urlencode(query)}", None, {"Accept": accept})
        found = _decode(reply.data)
        try:
            now = parsedate_to_datetime(reply.headers["Date"]).timestamp()
            return Listing(found["items"] or [], found["metadata"], now)
        except (KeyError, ValueError):
            raise ClusterError(f"the answer to {path} is no Kubernetes list") from None

    def watch(self, path: str, seconds: int, **query: object) -> Iterator[Object]:
        """Opens the stream at once. The server is asked to end it after `seconds`, so that silence shows a dead one."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        return _events(self._request("GET", f"{path}?{urlencode(query)}", None, {}, silence=seconds + 5))

    def _request(
        self,
        method: str,
        path: str,
        body: Object | None,
        headers: dict[str, str],
        *,
        silence: float | None = None,
        retry_429: bool = True,
    ) -> urllib3.BaseHTTPResponse:
        deadline, reloaded = time.monotonic() + _TIMEOUT, False
        while True:
            if self._quiet_until > deadline:
                raise ApiRefusal(429, "it asked smid to slow down")
            if (wait := self._quiet_until - time.monotonic()) > 0:
                time.sleep(wait)
            reply = self._send(method, path, body, headers, silence)
            if reply.status < 300:
                return reply
            if reply.status == 401:
                self._client = None
                if not reloaded:
                    reloaded = True
                    continue
            if reply.status != 429 or not retry_429:
                raise ApiRefusal(reply.status, _message(reply))
            asked = reply.headers.get("Retry-After", "")
            pause = min(max(float(asked), 1), _LONGEST_QUIET) if asked.isdecimal() else 1
            self._quiet_until = time.monotonic() + pause * random.uniform(1, 1.5)

    def _send(
        self, method: str, path: str, body: Object | None, headers: dict[str, str], silence: float | None
    ) -> urllib3.BaseHTTPResponse:
        host, credentials, pool = self._connect()
        try:
            reply = pool.urlopen(
                method,
                host + path,
                body=None if body is None else msgspec.json.encode(body),
                # The server names the manager of each field after the agent's first word.
                headers={"Accept": JSON, "User-Agent": f"smid/{__version__}"} | credentials | headers,
                timeout=urllib3.Timeout(connect=_TIMEOUT / 2, read=_TIMEOUT),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            if silence is None or reply.status >= 300:
                reply.read(cache_content=True)
            elif sock := getattr(reply.connection, "sock", None):
                sock.settimeout(silence)  # only now: a watch's headers come at once, its events need not
        except (urllib3.exceptions.HTTPError, OSError) as error:
            pool.clear()  # the other idle connections are likely dead too
            if isinstance(error, urllib3.exceptions.SSLError | OSError):
                self._client = None
            cause = printable(urls.hide(str(error.__cause__ or error), host), 200)
            raise ClusterError(f"cannot reach the API server at {urls.shown(host)}: {cause}") from error
        except ValueError:  # its text would quote the header
            self._client = None
            raise ClusterError("the Kubernetes token or server address holds characters that it must not") from None
        return reply

    def _connect(self) -> tuple[str, dict[str, str], urllib3.PoolManager]:
        with self._loading:
            try:
                if (client := self._client) is None:
                    credentials = self._source.load()
                    client = self._client = credentials, credentials.pool()
                return client[0].host, client[0].present_headers(), client[1]
            except (OSError, ValueError, TypeError) as error:
                self._client = None
                raise self._source.failure(
                    getattr(error, "strerror", None) or "its certificates or its proxy are not valid"
                ) from None


def pages(api: Api, path: str, accept: str = JSON, **query: object) -> Iterator[Listing]:
    """A long list in pieces that the API server can afford."""
    query.setdefault("limit", 250)
    while True:
        page = api.list(path, accept, **query)
        yield page
        if not (more := page.metadata.get("continue")):
            return
        query["continue"] = more


def each(api: Api, path: str, advance: Advance) -> Iterator[tuple[Object, float]]:
    """Each object of a long list, with the server's time, while a progress bar follows."""
    seen = 0
    for page in pages(api, path):
        seen += len(page.items)
        for found in page.items:
            yield found, page.now
            advance(1, seen + page.metadata.get("remainingItemCount", 0))


def _decode(data: bytes) -> Object:
    try:
        return msgspec.json.decode(data, type=Object)
    except msgspec.DecodeError as error:
        raise ClusterError(f"the API server's answer is no JSON object: {error}") from error


def _message(reply: urllib3.BaseHTTPResponse) -> str:
    try:
        return str(_decode(reply.data)["message"])
    except (ClusterError, KeyError):
        return reply.reason or "no reason given"


def _events(reply: urllib3.BaseHTTPResponse) -> Iterator[Object]:
    rest = b""
    try:
        for chunk in reply.stream(None):
            *lines, rest = (rest + chunk).split(b"\n")
            yield from map(_decode, lines)
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise ClusterError(f"the watch broke: {printable(str(error), 200)}") from error
    finally:
        reply.close()

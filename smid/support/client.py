"""HTTP requests to a URL that may be a secret. The standard library is used since, unlike urllib3, it logs none."""

import ssl
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from urllib.error import URLError
from urllib.request import HTTPHandler, OpenerDirector, ProxyHandler, Request, UnknownHandler

import msgspec

from ..model.errors import SmidError

FAILURES = (OSError, HTTPException, ValueError)  # of sending a request, or of reading its answer
_TIMEOUT = 10.0
_LONGEST_ANSWER = 4 << 20


class BadStatus(SmidError):
    """The server was reached, and answered with no success."""


def send(
    request: Request | str, timeout: float, tls: ssl.SSLContext | None = None, proxy: bool = False
) -> HTTPResponse:
    """Return the answer, whatever its status. With `proxy`, obey the environment's proxy settings."""
    # No handler of redirects: one would turn a POST into a GET that succeeds, or hand credentials to another server.
    opener = OpenerDirector()
    for handler in (ProxyHandler(None if proxy else {}), _Handler(tls), UnknownHandler()):
        opener.add_handler(handler)
    try:
        answer: HTTPResponse = opener.open(request, timeout=timeout)
    except URLError as error:
        raise error.reason if isinstance(error.reason, OSError) else ValueError(error.reason) from None
    return answer


def call(who: str, url: str, ca_file: Path | None, body: object = None) -> bytes:
    """POST `body` as JSON, or GET without one. A failure names `who`, and quotes neither the URL nor the answer."""
    # The system's CAs too, since one setting serves a private Alertmanager and a public webhook.
    tls = trusting(ca_file, and_system=True) if url.startswith("https:") else None
    try:
        data = None if body is None else msgspec.json.encode(body)
        with send(Request(url, data, {"Content-Type": "application/json"}), _TIMEOUT, tls, proxy=True) as answer:
            if not 200 <= answer.status < 300:
                raise BadStatus(f"{who} answered {answer.status}")
            return answer.read(_LONGEST_ANSWER)
    except FAILURES as error:
        raise SmidError(f"cannot reach {who}: {cause(error)}") from None


def trusting(ca_file: Path | None, and_system: bool = False) -> ssl.SSLContext:
    """Make a context that trusts the CAs in the file, or the system's without one."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise SmidError(f"cannot load the certificates in {ca_file}: {cause(error)}") from None
    if ca_file and and_system:
        context.load_default_certs()
    return context


def cause(error: Exception) -> str:
    """Word one of the `FAILURES`, without the URL."""
    if isinstance(error, ssl.SSLError):
        return f"TLS: {str(error.reason).replace('_', ' ').lower()}"
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or "no valid URL, or no answer in HTTP"


class _TlsConnection(HTTPSConnection):
    """Gives up on a dead server soon, however long a live one may take to answer."""

    def connect(self) -> None:
        for_answer, self.timeout = self.timeout, min(self.timeout or _TIMEOUT, _TIMEOUT)
        super().connect()
        self.sock.settimeout(for_answer)


class _Handler(HTTPHandler):
    """Opens http, and https through a `_TlsConnection`."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        super().__init__()
        self._tls = tls

    def https_open(self, request: Request) -> HTTPResponse:
        return self.do_open(_TlsConnection, request, context=self._tls)

    https_request = HTTPHandler.http_request

"""JSON to a URL that may be a secret. The standard library is used since, unlike urllib3, it never logs one."""

import ssl
from http.client import HTTPException
from pathlib import Path
from urllib.error import URLError
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request, UnknownHandler

import msgspec

from ...model.errors import SmidError

_TIMEOUT = 10.0
_LONGEST_ANSWER = 4 << 20


class Refused(SmidError):
    """The server was reached, and answered with no success."""


def call(who: str, url: str, ca_file: Path | None, body: object = None) -> bytes:
    """POST `body`, or GET without one. A failure names `who`, and quotes neither the URL nor the answer."""
    opener = OpenerDirector()  # with no handler of redirects, which would turn a POST into a GET that succeeds
    for handler in (ProxyHandler(), HTTPHandler(), UnknownHandler()):
        opener.add_handler(handler)
    if url.startswith("https:"):
        opener.add_handler(HTTPSHandler(context=_trust(ca_file)))
    try:
        data = None if body is None else msgspec.json.encode(body)
        with opener.open(Request(url, data, {"Content-Type": "application/json"}), timeout=_TIMEOUT) as answer:
            if not 200 <= answer.status < 300:
                raise Refused(f"{who} answered {answer.status}")
            return bytes(answer.read(_LONGEST_ANSWER))
    except (OSError, HTTPException, ValueError) as error:
        raise SmidError(f"cannot reach {who}: {_cause(error)}") from None


def _trust(ca_file: Path | None) -> ssl.SSLContext:
    """The site's CA besides the system's, since one setting serves a private Alertmanager and a public webhook."""
    context = ssl.create_default_context()
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
    except OSError as error:
        raise SmidError(f"cannot load the certificates in {ca_file}: {_cause(error)}") from None
    return context


def _cause(error: object) -> str:
    error = error.reason if isinstance(error, URLError) else error
    if isinstance(error, ssl.SSLError):
        return f"TLS: {str(error.reason).replace('_', ' ').lower()}"
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or "no valid URL, or no answer in HTTP"

"""JSON over HTTP. The lab reads servers without the clients that smid writes with, so their bugs cannot cancel out."""

import json
import ssl
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any


class ApiError(HTTPException):
    def __init__(self, request: str, status: int, body: str) -> None:
        super().__init__(f"{request}: {status} {body}")
        self.status = status
        self.body = body


def call(
    port: int,
    method: str,
    path: str,
    body: Any = None,
    *,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> Any:
    """The reply, parsed if it is JSON. A str or bytes body is sent as it is. Raises ApiError on a status from 400."""
    if body is not None and not isinstance(body, str | bytes):
        body = json.dumps(body)
    if tls:
        connection: HTTPConnection = HTTPSConnection("127.0.0.1", port, timeout=60, context=tls)
    else:
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        data = body.encode() if isinstance(body, str) else body
        connection.request(method, path, data, {"Content-Type": "application/json", **(headers or {})})
        reply = connection.getresponse()
        text = reply.read().decode()
    finally:
        connection.close()
    if reply.status >= 400:
        raise ApiError(f"{method} {path}", reply.status, text)
    return json.loads(text) if text and "json" in reply.getheader("Content-Type", "") else text

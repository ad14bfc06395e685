"""Reads the wiring from the REST API of NVIDIA UFM. No message quotes a secret or the text of a reply."""

import base64
import os
import re
import ssl
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.request import Request

import msgspec

from ..model.errors import SmidError
from ..model.text import printable
from ..support.client import FAILURES, cause, send, trusting
from ..support.streams import text_of
from .wiring import Wiring, guid

PAGE = 1000
MAX_PORTS = 500_000
MAX_PAGES = 5000
MAX_REPLY = 256 << 20  # a UFM that does not page sends every port at once
_TIMEOUT = 120
_LONGEST_SECRET = 8192
_URL = re.compile(r"https://(?:[A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(?::\d{1,5})?(?:/[A-Za-z0-9._~/-]*)?")


@dataclass(frozen=True)
class Login:
    root: str  # each way of logging in has its own
    credentials: str = field(repr=False)


class _Port(msgspec.Struct):
    description: str | None = None  # "Switch IB Port" or "Computer IB Port"
    guid: str | None = None
    number: int | None = None
    name: str | None = None  # GUID_NUMBER
    node_description: str | None = None
    system_name: str | None = None
    logical_state: str | None = None
    peer: str | None = None  # the other end's name: all that an older UFM says of it
    peer_guid: str | None = None
    peer_node_guid: str | None = None  # of the whole system, which a host's adapters may share
    peer_node_name: str | None = None
    peer_node_description: str | None = None


class _Page(msgspec.Struct):
    data: list[_Port]
    num_of_pages: int


def login(user: str | None, token_file: Path | None, password_file: Path | None) -> Login:
    if user:
        if token_file:
            raise SmidError("give --ufm-user or --ufm-token-file, not both")
        password = _secret(password_file, "--ufm-password-file", "SMID_UFM_PASSWORD")
        return Login("ufmRest", base64.b64encode(os.fsencode(user) + b":" + password).decode())
    if password_file:
        raise SmidError("--ufm-password-file needs --ufm-user")
    token = _secret(token_file, "--ufm-token-file", "SMID_UFM_TOKEN").strip()
    if not re.fullmatch(rb"[!-~]+", token):
        raise SmidError("the UFM token must be one word of printable ASCII")
    return Login("ufmRestV3", token.decode())


def _secret(path: Path | None, option: str, variable: str) -> bytes:
    secret = os.fsencode(os.environ.get(variable, ""))
    if path:
        try:
            with path.open("rb") as file:
                secret = os.fsencode(text_of(file.read(_LONGEST_SECRET + 1), "surrogateescape").rstrip("\r\n"))
        except UnicodeError:
            raise SmidError(f"the file given to {option} is not text; save it as UTF-8") from None
        except OSError as error:  # not named, since it may be the secret itself, typed in the file's place
            raise SmidError(f"cannot read the file given to {option}: {error.strerror}") from None
    if not 0 < len(secret) <= _LONGEST_SECRET:
        raise SmidError(f"UFM needs a secret of at most {_LONGEST_SECRET:,} bytes, from {option} or {variable}")
    return secret


def read_ufm(url: str, login: Login, ca: Path | None = None) -> Wiring:
    """The switches' ports tell all: each names the switch or adapter at its other end."""
    every = list(_ports(url, login, ca))
    ports = [port for port in every if (port.description or "").startswith("Switch")]
    descriptions = {port.name: re.sub(r":\d+$", "", port.node_description or "") for port in every if port.name}
    wiring = Wiring(switches={it: port.system_name or "" for port in ports if (it := guid(port.guid))})
    if not wiring.switches:
        raise SmidError("UFM lists no active switch port")
    for port in ports:
        switch, far = guid(port.guid), port.peer or ""
        peer = guid(port.peer_guid) or guid(far.partition("_")[0]) or guid(port.peer_node_guid)
        if not switch or not peer or (port.logical_state or "").lower() == "down":
            continue
        if other := next((end for end in (peer, guid(port.peer_node_guid)) if end in wiring.switches), None):
            wiring.join(switch, other)
        else:
            described = (port.peer_node_description, descriptions.get(far), port.peer_node_name)
            wiring.adapters[peer] = next((text for text in described if text and text != "N/A"), "")
            wiring.plug(peer, switch, port.number or 0)
    wiring.check_size()
    return wiring


def _ports(url: str, login: Login, ca: Path | None) -> Iterator[_Port]:
    if not _URL.fullmatch(url):
        raise SmidError("--ufm must be like https://ufm.example.com, with no user or password in it")
    address = f"{re.sub(r'(/ufmRest(V3)?)?/?$', '', url)}/{login.root}/resources/ports?active=true&rpp={PAGE}"
    tls, count = trusting(ca), 0
    for number in range(1, MAX_PAGES + 1):
        page = _page(_get(f"{address}&page_number={number}", login, tls))
        count += len(page.data)
        if count > MAX_PORTS or page.num_of_pages > MAX_PAGES:
            raise SmidError(f"UFM lists more than {MAX_PORTS:,} ports or {MAX_PAGES:,} pages")
        if not page.data and number < page.num_of_pages:
            raise SmidError(f"page {number} of UFM's {page.num_of_pages} is empty: try again")
        yield from page.data
        if number >= page.num_of_pages:
            return


def _get(address: str, login: Login, tls: ssl.SSLContext) -> bytes:
    headers = {"Authorization": f"Basic {login.credentials}", "Accept": "application/json"}  # Basic for a token too
    try:
        with send(Request(address, headers=headers), _TIMEOUT, tls) as reply:
            if reply.status in (401, 403):
                raise SmidError(f"UFM refused the credentials ({reply.status})")
            if reply.status != 200:
                raise SmidError(f"UFM answered {reply.status} to {address}")
            if len(body := reply.read(MAX_REPLY + 1)) > MAX_REPLY:
                raise SmidError(f"UFM's reply is larger than {MAX_REPLY >> 20} MiB")
            return body
    except ssl.SSLError as error:
        raise SmidError(f"no trusted connection to UFM; see --ufm-ca: {printable(str(error), 200)}") from None
    except FAILURES as error:
        raise SmidError(f"cannot read {address}: {cause(error)}") from None


def _page(body: bytes) -> _Page:
    try:
        found: _Page | list[_Port] = msgspec.json.decode(body, type=_Page | list[_Port], strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise SmidError(f"UFM's reply is no list of ports: {printable(str(error), 200)}") from None
    return found if isinstance(found, _Page) else _Page(found, 1)

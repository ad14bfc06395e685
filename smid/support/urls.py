"""A server's URL. Only its scheme, host and port are ever shown, since a token can be in any other part."""

import re
from urllib.parse import unquote, unquote_plus

HIDDEN = "…"
# With an @ further on, what looks like the host may be a user's name, and the port the start of a password.
_ORIGIN = re.compile(r"https?://(?:\[[\w:.%]+\]|[\w.-]+)(?::\d+)?(?=[/?#][^@]*$|$)")


def shown(url: str) -> str:
    """`https://host:9093/…` for a URL with a path or a query."""
    if not (origin := _ORIGIN.match(url)):
        return f"{'https' if url.startswith('https:') else 'http'}://{HIDDEN}"
    return f"{origin[0]}/{HIDDEN}" if url[origin.end() :].strip("/") else origin[0]


def hide(text: str, url: str) -> str:
    """A library's or a server's words, without what they quote of the URL, whole or in pieces."""
    origin = _ORIGIN.match(url)
    rest = url[origin.end() :] if origin else url.partition("://")[2]
    spellings = (rest, unquote(rest), unquote_plus(rest))
    pieces = sorted(
        {piece for spelling in spellings for piece in re.findall(r"[^\W_]+", spelling)}, key=len, reverse=True
    )
    if not pieces:
        return text
    # Percent-encoding puts a digit or a letter straight before a piece.
    return re.sub(rf"(?i)(?:(?<![^\W_])|(?<=%\w\w))(?:{'|'.join(pieces)})(?![^\W_])", HIDDEN, text)


def split_query(url: str) -> tuple[str, str]:
    """The URL to which an API's path can be added, and the query that every request must carry."""
    base, _, query = url.partition("#")[0].partition("?")
    return base.rstrip("/"), query


def with_query(target: str, query: str) -> str:
    return f"{target}{'&' if '?' in target else '?'}{query}" if query else target

"""A connection to Elasticsearch, for shipping and for searching, and its failures in words that hold no secret."""

import logging
import ssl
from typing import TYPE_CHECKING, Any

from ..model.errors import SmidError
from ..model.settings import ElasticsearchSettings
from ..model.text import printable
from .secrets import read_secret

if TYPE_CHECKING:
    from elasticsearch import Elasticsearch

_TIMEOUT = 15.0


def connect(settings: ElasticsearchSettings) -> "Elasticsearch":
    from elasticsearch import Elasticsearch

    logging.getLogger("elastic_transport").setLevel(logging.ERROR)  # it would log every try of an outage
    url = address(settings)
    options: dict[str, Any] = {}
    if settings.api_key_file:
        options["api_key"] = read_secret(settings.api_key_file)
        if not options["api_key"].isascii():
            raise SmidError(f"{settings.api_key_file} must hold the API key in its encoded form")
    elif settings.username:
        password = read_secret(settings.password_file) if settings.password_file else ""
        options["basic_auth"] = (settings.username, password)
    if settings.ca_file and url.startswith("https:"):
        try:
            options["ssl_context"] = ssl.create_default_context(cafile=settings.ca_file)
        except OSError as error:
            raise SmidError(f"cannot load the certificates in {settings.ca_file}: {error.strerror}") from None
    try:
        return Elasticsearch(url, request_timeout=_TIMEOUT, max_retries=0, **options)
    except ValueError as error:
        raise SmidError(f"{url} is no address: {printable(str(error), 200)}") from None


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
    scheme, _, rest = settings.url.partition("://")
    host, slash, path = rest.partition("/")
    if ":" in host.rpartition("]")[2]:
        return settings.url
    return f"{scheme}://{host}:{443 if scheme == 'https' else 80}{slash}{path}"


def failure(settings: ElasticsearchSettings, error: Exception) -> SmidError:
    return SmidError(f"{address(settings)}: {printable(cause(error), 300)}")


def cause(error: Exception) -> str:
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

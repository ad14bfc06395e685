"""Answers what is asked of this node with `--node`."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from ..health.catalog import Catalog
from ..model.control import AnyRequest, FileRequest, Reply, is_read
from ..model.dossier import Dossier
from ..model.errors import SmidError
from ..model.settings import encode_setting
from .files import answer_from_files


def answer_remotely(catalog: Catalog, ask: Callable[[AnyRequest, str], object], text: str, commander: str) -> Reply:
    """`commander` is who sent it, if the API server has let them command, and otherwise empty."""
    try:
        request: AnyRequest | FileRequest = msgspec.json.decode(text, type=AnyRequest | FileRequest)
        if not (commander or is_read(request)):
            raise SmidError("that is a command, and needs the role smid-operator")
        if isinstance(request, FileRequest):
            answer = answer_from_files(request, catalog.settings, lambda: catalog)
        else:
            answer = ask(request, commander)
        if isinstance(answer, Dossier) and len(answer.incidents) > 1:  # a node's page plots none of these
            answer = replace(answer, incidents=[replace(incident, recording=[]) for incident in answer.incidents])
        return Reply(msgspec.Raw(msgspec.json.encode(answer, enc_hook=encode_setting)))
    except (msgspec.DecodeError, RecursionError):
        return Reply(error="the daemon does not understand this request; is it of another version?")
    except SmidError as error:
        return Reply(error=str(error))

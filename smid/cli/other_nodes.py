"""Other nodes: asked through the API server or, while they are silent, known by what they have published."""

from functools import cached_property
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from ..cluster.kubernetes.api import Api, ApiRefusal
from ..cluster.kubernetes.mailbox import Unanswered, send
from ..fleet.published import Published, read_published
from ..model.control import AnyRequest, FileRequest, GetDossier, GetReason, is_read
from ..model.dossier import Dossier
from ..model.errors import SmidError
from ..model.settings import Settings
from ..model.status import Status
from ..model.text import span
from ..support.hostlist import expand
from .client import NoDaemon, unwrap
from .nodes import Node

T = TypeVar("T")

_PATIENCE, _PATIENCE_IF_SILENT = 10, 2  # seconds


def other_nodes(settings: Settings, names: str) -> list[Node]:
    api = Api(settings.kubernetes.kubeconfig) if settings.kubernetes else None
    return [
        Node(settings, name) if api is None and name == settings.node_name else OtherNode(settings, name, api)
        for name in expand(names)
    ]


class OtherNode(Node):
    remote = True
    poll = 2.0

    def __init__(self, settings: Settings, name: str, api: Api | None) -> None:
        super().__init__(settings, name)
        self._api = api
        self._namespace = settings.kubernetes.namespace if settings.kubernetes else ""

    @cached_property
    def published(self) -> Published:
        if self._api is None:
            raise NoDaemon(
                f"{self.name} is out of reach: --node goes through Kubernetes, so give --kubeconfig, or use ssh"
            )
        found = read_published(self._api, self._namespace, self.name.lower())
        if found is None:
            raise NoDaemon(f"the cluster has no node named {self.name}")
        return found

    def ask(self, request: AnyRequest | FileRequest, answer: type[T], timeout: float = 45) -> T:
        try:
            return self._ask_daemon(request, answer)
        except NoDaemon as silence:
            if isinstance(request, GetReason):  # without the node's own overrides
                return super().ask(request, answer)
            if isinstance(request, GetDossier):
                return self._from_events(request.incident, silence)  # type: ignore[return-value]
            raise

    def last_status(self, silence: NoDaemon) -> Status:
        return self.published.status(str(silence))

    def _ask_daemon(self, request: AnyRequest | FileRequest, answer: type[T]) -> T:
        command = not is_read(request)
        try:
            age, text = self.published.age, msgspec.json.encode(request).decode()
            assert self._api
            patience = _PATIENCE_IF_SILENT if self.published.silent else _PATIENCE
            return unwrap(send(self._api, self._namespace, self.name.lower(), text, command, patience), answer)
        except Unanswered as error:
            none = f"it has no heartbeat in namespace {self._namespace}"
            heard = none if age is None else f"its last heartbeat is {span(age)} old"
            if not self.published.silent:
                heard += ". If it is up, it runs smid 0.1, or lacks the permissions of today's deploy/rbac.yaml"
            raise NoDaemon(f"{error}, {'so nothing was done; ' if command else 'and '}{heard}") from None
        except ApiRefusal as error:
            if error.status == 403:
                role = "smid-operator" if command else "smid-viewer"
                raise SmidError(f"this needs the role {role} in namespace {self._namespace}; {error}") from None
            if error.status == 404:
                raise SmidError(f"there is no namespace {self._namespace}; give --namespace") from None
            raise

    def _from_events(self, incident: str, silence: NoDaemon) -> Dossier:
        from ..extensions.loading import load_catalog
        from ..fleet.dossier import dossier_from
        from ..outputs.elasticsearch.client import events_for_dossier

        if self.settings.elasticsearch is None:
            raise SmidError(f"{silence}. With [elasticsearch] in the settings, its events would be read from there")
        events = events_for_dossier(self.settings.elasticsearch, self.name, incident)
        dossier = dossier_from(self.name, incident, events, load_catalog(self.settings))
        return replace(dossier, note=f"From Elasticsearch, since {silence}.")

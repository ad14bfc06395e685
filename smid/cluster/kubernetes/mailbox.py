"""Requests to one node's daemon, and its answers, as PodTemplates in smid's namespace.

A PodTemplate does nothing by itself, so the right to write one gives nothing else away, as that to write a ConfigMap, a
Lease or a Node would. Whoever may create one can read. A command is written by a patch, which viewers and daemons may
not do, and which the API server attests by raising `metadata.generation`.

The daemon deletes a request before it acts, and the sender deletes one that has waited too long. Only one of the two
succeeds, so a command runs once or not at all, and its sender knows which.
"""

import base64
import logging
import secrets
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import msgspec

from ...model.control import Reply
from ...model.text import printable
from ..base import ClusterError
from .api import MERGE, Api, ApiRefusal, Object, ignoring
from .leases import slug
from .watch import Follower

log = logging.getLogger(__name__)

_TO, _NODE, _USER = "smid.io/to", "smid.io/node", "smid.io/user"
_LIFE = 15  # seconds by the server's clock; longer than any sender waits
_SLOWEST_ANSWER = 30
_LARGEST = 1 << 20  # packed, as etcd takes 1.5 MiB
_LARGEST_UNPACKED = 64 << 20
_FORBIDDEN_RETRY = 600.0


class Unanswered(ClusterError):
    """The node did not take the request, and now never will."""


def _path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/podtemplates"


def _template(node: str, text: str, user: str = "") -> Object:
    notes = {_NODE: node, _USER: user} if user else {_NODE: node}
    return {
        "metadata": {"annotations": notes},
        "spec": {"containers": [{"name": "smid", "image": "none", "args": [text]}]},
    }


def _notes(found: Object) -> dict[str, str]:
    return dict(found["template"].get("metadata", {}).get("annotations", {}))


def _text(found: Object) -> str:
    return "".join(found["template"]["spec"]["containers"][0].get("args", ()))


def _delete(api: Api, path: str, found: Object) -> bool:
    """Whether this call took that very version away."""
    metadata = found["metadata"]
    preconditions = {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}
    with ignoring(404, 409):
        api.call("DELETE", f"{path}/{metadata['name']}", {"preconditions": preconditions})
        return True
    return False


class Mailbox(Follower):
    """The daemon's side. `answer` takes a request and, if that came as a command, who sent it."""

    seconds = (100, 120)  # a late notice of a dead connection costs little here

    def __init__(self, api: Api, namespace: str, node: str, answer: Callable[[str, str], Reply]) -> None:
        super().__init__(api, _path(namespace), labelSelector=f"{_TO}={slug(node)}")
        self._node = node
        self._answer = answer
        self._told = False

    def sync(self) -> str:
        listing = self._api.list(self._path, **self._selector)
        for found in sorted(listing.items, key=lambda found: int(found["metadata"]["resourceVersion"])):
            metadata = found["metadata"]
            # A deletion that a finalizer holds up raises the generation too.
            if (
                metadata.get("finalizers")
                or metadata.get("deletionTimestamp")
                or _notes(found).get(_NODE) != self._node
            ):
                continue
            lapsed = listing.now - datetime.fromisoformat(metadata["creationTimestamp"]).timestamp() > _LIFE
            if (lapsed or _text(found)) and _delete(self._api, self._path, found) and not lapsed:
                self._reply(found)
        return listing.version

    def _reply(self, found: Object) -> None:
        user = printable(_notes(found).get(_USER, ""), 200) if found["metadata"].get("generation", 0) > 1 else ""
        text = _pack(self._answer(_text(found), user))
        if len(text) > _LARGEST:
            text = _pack(Reply(error="the answer is too large for the API server; ask on the node itself"))
        answer = {"metadata": {"name": f"{found['metadata']['name']}-answer"}, "template": _template(self._node, text)}
        with ignoring(409, 422):  # the sender's watch gets it even so soon deleted
            _delete(self._api, self._path, self._api.call("POST", self._path, answer))

    def changed(self, found: Object, deleted: bool) -> None:
        if not deleted and _text(found):  # the stream may have lain unread for long, and a list tells the time
            self.sync()

    def connected(self) -> None:
        self._told = False

    def failed(self, error: ClusterError) -> float:
        if not (isinstance(error, ApiRefusal) and error.status == 403):
            return 0  # the Node's follower tells of an outage
        if not self._told:
            log.warning("commands with --node cannot reach this node: apply deploy/rbac.yaml (%s)", error)
        self._told = True
        return _FORBIDDEN_RETRY


def _pack(reply: Reply) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(reply))).decode()


def send(api: Api, namespace: str, node: str, request: str, command: bool, patience: int) -> bytes:
    """The sender's side. Returns the encoded `Reply`."""
    path, name = _path(namespace), f"smid-{secrets.token_hex(8)}"
    user = _whoami(api) if command else ""
    body = {
        "metadata": {"name": name, "labels": {_TO: slug(node)}},
        "template": _template(node, "" if command else request),
    }
    sent = api.call("POST", path, body)
    start, answer = sent["metadata"]["resourceVersion"], None
    try:
        if command:
            patch = {"metadata": {"resourceVersion": start}, "template": _template(node, request, user)}
            sent = api.call("PATCH", f"{path}/{name}", patch, MERGE)
        answer = _await_answer(api, path, name, node, start, patience)
    finally:
        withdrawn = answer is None and _delete(api, path, sent)
    if withdrawn:
        raise Unanswered(f"{node} did not answer within {patience} s")
    if answer := answer or _await_answer(api, path, name, node, start, _SLOWEST_ANSWER):
        with suppress(ValueError, zlib.error):
            return zlib.decompressobj().decompress(base64.b64decode(answer), _LARGEST_UNPACKED)
    raise ClusterError(f"{node} took the request and sent no answer; its events show what came of it")


def _whoami(api: Api) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    return str(
        api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)["status"]["userInfo"]["username"]
    )


def _await_answer(api: Api, path: str, name: str, node: str, version: str, seconds: int) -> str | None:
    for event in api.watch(path, seconds, fieldSelector=f"metadata.name={name}-answer", resourceVersion=version):
        if event["type"] == "ADDED" and _notes(event["object"]).get(_NODE) == node:
            return _text(event["object"])
    return None

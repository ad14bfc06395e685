"""A pod's own rules of placement: node affinity, tolerations, pod affinity and spreading.

The scheduler enforces them on the pod in hand. The scorer reads them so as not to outvote a preference, and to plan
for a gang's later members.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ..scoring.fleet import Costs, Fleet, Mask, Rows
from ..scoring.gangs import Layout
from ..scoring.values import Taint
from .quantities import whole_number

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_TAINT_WEIGHT, _AFFINITY_WEIGHT, _POD_WEIGHT = 3, 2, 2  # kube-scheduler's
_MOST_DISLIKE = 0.4  # of a step in standing; a node that looks full pays half a step


class _Match(msgspec.Struct, frozen=True):
    key: str = ""
    operator: str = "In"
    values: tuple[str, ...] | None = None

    def holds(self, value: str | None) -> bool:
        if self.operator in ("Gt", "Lt"):
            ours, theirs = whole_number(value), whole_number(next(iter(self.values or ()), None))
            if ours is None or theirs is None:
                return False
            return ours > theirs if self.operator == "Gt" else ours < theirs
        found = value is not None if self.operator in ("Exists", "DoesNotExist") else value in (self.values or ())
        return found == (self.operator in ("In", "Exists"))


class _Selector(msgspec.Struct, frozen=True, rename="camel"):
    """Of pods or of nodes."""

    match_labels: dict[str, str] | None = None
    match_expressions: tuple[_Match, ...] | None = None
    match_fields: tuple[_Match, ...] | None = None  # a node's name, which is the only field allowed

    def matches(self) -> list[_Match]:
        exact = (_Match(key, "In", (value,)) for key, value in (self.match_labels or {}).items())
        return [*exact, *(self.match_expressions or ())]


class _NodeTerms(msgspec.Struct, frozen=True, rename="camel"):
    node_selector_terms: tuple[_Selector, ...] | None = None


class _NodePreference(msgspec.Struct, frozen=True):
    weight: int = 0
    preference: _Selector = _Selector()


class _NodeAffinity(msgspec.Struct, frozen=True, rename={"required": _REQUIRED, "preferred": _PREFERRED}):
    required: _NodeTerms | None = None
    preferred: tuple[_NodePreference, ...] | None = None


class _PodTerm(msgspec.Struct, frozen=True, rename="camel"):
    """Of pod affinity or of spreading."""

    topology_key: str = ""
    label_selector: _Selector | None = None
    namespaces: tuple[str, ...] | None = None
    namespace_selector: _Selector | None = None
    max_skew: int = 1
    when_unsatisfiable: str = ""

    def selector(self, home: str) -> Callable[[str, dict[str, str]], bool]:
        """Of a namespace and labels, for a term of a pod in `home`. A selector of namespaces is taken to match all."""
        matches = self.label_selector.matches() if self.label_selector else None
        namespaces = self.namespaces or (home,)

        def selects(namespace: str, labels: dict[str, str]) -> bool:
            if matches is None or not (self.namespace_selector or namespace in namespaces):
                return False
            return all(match.holds(labels.get(match.key)) for match in matches)

        return selects


class _PodPreference(msgspec.Struct, frozen=True, rename="camel"):
    weight: int = 0
    pod_affinity_term: _PodTerm = _PodTerm()


class _PodAffinity(msgspec.Struct, frozen=True, rename={"required": _REQUIRED, "preferred": _PREFERRED}):
    required: tuple[_PodTerm, ...] | None = None
    preferred: tuple[_PodPreference, ...] | None = None


class _Affinity(msgspec.Struct, frozen=True, rename="camel"):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class _Toleration(msgspec.Struct, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        valued = self.operator == "Exists" or self.value == taint.value
        return valued and self.key in ("", taint.key) and self.effect in ("", taint.effect)


class RulesSpec(msgspec.Struct, frozen=True, rename="camel"):
    """That part of a pod's spec."""

    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: tuple[_Toleration, ...] | None = None
    topology_spread_constraints: tuple[_PodTerm, ...] | None = None


class Spacing(NamedTuple):
    """At most so many alike pods to each value of a node's label or, without one, to each node."""

    label: str | None
    most: int = 1


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    selector: _Selector | None = None
    nodes: _NodeAffinity = _NodeAffinity()
    tolerations: tuple[_Toleration, ...] = ()
    apart: tuple[Spacing, ...] = ()
    rather_apart: tuple[Spacing, ...] = ()
    together: tuple[str, ...] = ()  # labels that the nodes of alike pods must share
    even: tuple[Spacing, ...] = ()  # the skew that the scheduler admits, so the nodes it offers change from pod to pod
    minds_pods: tuple[tuple[int, _PodTerm], ...] = ()  # how much it would like to be near them; negative for away


NO_RULES = Rules()


def read_rules(spec: RulesSpec, namespace: str, labels: dict[str, str], host_port: bool) -> Rules:
    def own(terms: Sequence[_PodTerm] | None) -> list[_PodTerm]:
        return [term for term in terms or () if term.selector(namespace)(namespace, labels)]

    affinity, spreads = spec.affinity or _Affinity(), spec.topology_spread_constraints or ()
    near, far = affinity.pod_affinity or _PodAffinity(), affinity.pod_anti_affinity or _PodAffinity()
    terms = own([*(it.pod_affinity_term for it in far.preferred or ()), *spreads])

    def spacings(binding: bool) -> tuple[Spacing, ...]:
        found = (term for term in terms if binding == (term.when_unsatisfiable == "DoNotSchedule"))
        return tuple(Spacing(term.topology_key, min(max(term.max_skew, 1), 2**30)) for term in found)

    return Rules(
        selector=_Selector(spec.node_selector) if spec.node_selector else None,
        nodes=affinity.node_affinity or NO_RULES.nodes,
        tolerations=spec.tolerations or (),
        apart=(Spacing(None),) * host_port + tuple(Spacing(term.topology_key) for term in own(far.required)),
        rather_apart=spacings(binding=False),
        together=tuple(term.topology_key for term in own(near.required)),
        even=spacings(binding=True),
        minds_pods=(
            *((_weight(it.weight), it.pod_affinity_term) for it in near.preferred or ()),
            *((-_weight(it.weight), it.pod_affinity_term) for it in far.preferred or ()),
            *((-100, term) for term in spreads if term.when_unsatisfiable == "ScheduleAnyway"),
        ),
    )


def allowed_rows(fleet: Fleet, rules: Rules) -> Rows:
    """The nodes that the scheduler would offer such a pod, as far as labels and taints tell."""
    allowed = _untolerated(fleet, rules, "NoSchedule", "NoExecute") == 0
    if rules.selector:
        allowed &= _selected(fleet, rules.selector)
    if rules.nodes.required and (terms := rules.nodes.required.node_selector_terms):
        allowed &= np.any([_selected(fleet, term) for term in terms], axis=0)
    return np.flatnonzero(allowed & (fleet.present & ~fleet.closed)[: len(allowed)])


def evenly(fleet: Fleet, rules: Rules, pods: int) -> Iterator[Spacing]:
    """The most of so many pods that spreading lets one group have: it gets more only once every other has its share."""
    for label, skew in rules.even:
        groups = np.count_nonzero(np.unique(fleet.by_label(label or "").codes[allowed_rows(fleet, rules)]))
        yield Spacing(label, skew + (pods - 1) // max(int(groups), 1))


def company(fleet: Fleet, rules: Rules, home: str, others: Sequence[tuple[str, dict[str, str], str]]) -> Costs:
    """By row, from 0 to 1, how a pod likes the other pods near a node. Each is a namespace, labels and a node."""
    liking = np.zeros(len(fleet.nodes))
    for weight, term in rules.minds_pods:
        selects, (codes, values) = term.selector(home), fleet.by_label(term.topology_key)
        rows = fleet.find([node for namespace, labels, node in others if selects(namespace, labels)])
        liking += weight * np.bincount(codes[rows[rows >= 0]], minlength=len(values))[codes] * (codes > 0)
    liking -= liking.min(initial=0)
    liking /= liking.max(initial=1)
    return liking


def dislike(fleet: Fleet, rules: Rules, liking: Costs | None = None) -> Costs | None:
    """By row, how far a node is from the pod's preferred node affinity and from the taints that it would rather avoid.

    They and its `company` are weighed as the scheduler does.
    None where the pod likes every node as well as any other.
    """
    if liking is None and not rules.nodes.preferred and len(fleet.by_taints().values) == 1:
        return None
    avoided = _untolerated(fleet, rules, "PreferNoSchedule")
    wanted = np.zeros(len(avoided))
    for wish in rules.nodes.preferred or ():
        wanted += _weight(wish.weight) * _selected(fleet, wish.preference)
    if liking is None and not avoided.any() and not wanted.any():
        return None
    score = _TAINT_WEIGHT * avoided / max(avoided.max(), 1) - _AFFINITY_WEIGHT * wanted / max(wanted.max(), 1)
    levels, level = np.unique(score if liking is None else score - _POD_WEIGHT * liking, return_inverse=True)
    return _MOST_DISLIKE * level / len(levels)


def layout(fleet: Fleet, rules: Rules, spacings: Sequence[Spacing], liking: Costs | None) -> Layout:
    each_node = np.arange(1, len(fleet.nodes) + 1)
    apart = [(each_node if label is None else fleet.by_label(label).codes, most) for label, most in spacings]
    together = None
    if rules.together:
        codes = np.array([fleet.by_label(label).codes for label in rules.together])
        together = (np.unique(codes, axis=1, return_inverse=True)[1].ravel() + 1) * codes.all(axis=0)
    return Layout(apart, together, dislike(fleet, rules, liking))


def _weight(weight: int) -> int:
    return min(max(weight, 0), 100)


def _selected(fleet: Fleet, selector: _Selector) -> Mask:
    """An empty term selects no node."""
    found = np.full(len(fleet.nodes), bool(selector.matches() or selector.match_fields))
    for match in selector.matches():
        codes, values = fleet.by_label(match.key)
        found &= np.array([match.holds(value) for value in values])[codes]
    for match in selector.match_fields or ():
        found &= np.array([match.holds(node.name) for node in fleet.nodes], bool)
    return found


def _untolerated(fleet: Fleet, rules: Rules, *effects: str) -> Rows:
    def repels(taint: Taint) -> bool:
        return taint.effect in effects and not any(it.covers(taint) for it in rules.tolerations)

    codes, values = fleet.by_taints()
    counts: Rows = np.array([sum(map(repels, taints or ())) for taints in values])[codes]
    return counts

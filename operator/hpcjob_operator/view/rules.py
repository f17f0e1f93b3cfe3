"""Selectors, affinity and tolerations, as rules that the selector can test nodes with."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hpcjob_operator.objects import Json, dig
from hpcjob_selector import Node, Preference, Rule
from hpcjob_selector.node import Taint
from hpcjob_selector.request import AVOID

CORDON = "node.kubernetes.io/unschedulable"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
_OUTSIDE_AFFINITY = "outside the required node affinity"
_NAME_FIELD = "metadata.name"


class Requirement(NamedTuple):
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def met_by(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case _:
                return len(self.values) == 1 and _compares(value, self.operator, *self.values)


def _compares(value: str | None, operator: str, bound: str) -> bool:
    try:
        difference = int(value or "") - int(bound)
    except ValueError:
        return False
    return difference > 0 if operator == "Gt" else operator == "Lt" and difference < 0


class LabelSelector(tuple[Requirement, ...]):
    """Requirements that must all be met."""

    __slots__ = ()

    @classmethod
    def parse(cls, selector: Json | None) -> "LabelSelector":
        labels, expressions = dig(selector, "matchLabels"), dig(selector, "matchExpressions")
        equal = (Requirement(k, "In", frozenset([v])) for k, v in sorted((labels or {}).items()))
        return cls((*equal, *_requirements(expressions)))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.met_by(labels.get(requirement.key)) for requirement in self)

    def as_query(self) -> str:
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "DoesNotExist": "!{}"}
        return ",".join(
            forms.get(operator, "{}").format(key, ",".join(sorted(values)))
            for key, operator, values in self
        )


def _requirements(expressions: Iterable[Json] | None) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(item["key"], item["operator"], frozenset(item.get("values") or ()))
        for item in expressions or ()
    )


class Term(NamedTuple):
    labels: LabelSelector
    fields: tuple[Requirement, ...] = ()


@dataclass(frozen=True, slots=True)
class Matches:
    """Passes a node that meets any of the terms."""

    terms: tuple[Term, ...]
    complaint: str

    @classmethod
    def selector(cls, selector: LabelSelector, complaint: str) -> "Matches":
        return cls((Term(selector),), complaint)

    @classmethod
    def any_of(cls, terms: Iterable[Json] | None, complaint: str) -> "Matches":
        parsed = (
            Term(LabelSelector.parse(term), _requirements(term.get("matchFields")))
            for term in terms or ()
        )
        # Unlike an empty label selector, an empty term matches nothing.
        return cls(tuple(filter(any, parsed)), complaint)

    def accepts(self, node: Node) -> bool:
        return any(
            labels.matches(node.labels) and all(field.met_by(node.name) for field in fields)
            for labels, fields in self.terms
        )

    def pinned_to(self) -> str | None:
        """The one node that every term names, as in a DaemonSet's pods."""
        named = {
            next((f.values for f in term.fields if f[:2] == (_NAME_FIELD, "In")), frozenset())
            for term in self.terms
        }
        names = named.pop() if len(named) == 1 else frozenset()
        return min(names) if len(names) == 1 else None


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return _compares(taint.value, self.operator, self.value)
        return self.operator == "Exists" or self.value == taint.value


_TAINTED = "with a taint that is not tolerated"
_CORDONED = "cordoned"
_AILING = "under pressure or starting up"
_DISCOURAGED = "better avoided"


def _kind_of(taint: Taint) -> str:
    if taint.effect == "PreferNoSchedule":
        return _DISCOURAGED
    if taint.key == CORDON:
        return _CORDONED
    return _AILING if taint.key.startswith(_PASSING_TAINTS) else _TAINTED


@dataclass(frozen=True, slots=True)
class Tolerates:
    """Passes a node unless it has an untolerated taint of the kind that `complaint` describes."""

    tolerations: frozenset[Toleration]
    complaint: str

    def accepts(self, node: Node) -> bool:
        return all(
            any(toleration.tolerates(taint) for toleration in self.tolerations)
            for taint in node.taints
            if _kind_of(taint) == self.complaint
        )


class Rules(NamedTuple):
    rules: tuple[Rule, ...]
    rules_for_now: tuple[Rule, ...]
    preferences: tuple[Preference, ...]

    def keeping_affinity_of(self, other: "Rules") -> "Rules":
        required = (rule for rule in other.rules if rule.complaint == _OUTSIDE_AFFINITY)
        preferred = (liking for liking in other.preferences if isinstance(liking.rule, Matches))
        return Rules((*required, *self.rules), self.rules_for_now, (*preferred, *self.preferences))


def required_affinity(spec: Json) -> Matches | None:
    required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
    if required is None:
        return None
    return Matches.any_of(required.get("nodeSelectorTerms"), _OUTSIDE_AFFINITY)


def rules_of(spec: Json) -> Rules:
    """What a pod's spec says about nodes."""
    tolerations = frozenset(
        Toleration(*(item.get(field) or "" for field in Toleration._fields))
        for item in spec.get("tolerations") or ()
    )
    rules: list[Rule] = []
    if affinity := required_affinity(spec):
        rules.append(affinity)
    if selector := LabelSelector.parse({"matchLabels": spec.get("nodeSelector")}):
        rules.append(Matches.selector(selector, "not matching the node selector"))
    if system := dig(spec, "os", "name"):
        selector = LabelSelector.parse({"matchLabels": {"kubernetes.io/os": system}})
        rules.append(Matches.selector(selector, "with another operating system"))
    preferred = dig(spec, "affinity", "nodeAffinity", PREFERRED)
    preferences = [
        Preference(Matches.any_of([item["preference"]], "not preferred"), int(item["weight"]))
        for item in preferred or ()
    ]
    return Rules(
        (*rules, Tolerates(tolerations, _TAINTED)),
        (Tolerates(tolerations, _CORDONED), Tolerates(tolerations, _AILING)),
        (*preferences, Preference(Tolerates(tolerations, _DISCOURAGED), AVOID)),
    )

"""What a group's pods need from a node: what the template says, and what admission adds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from hpcjob_operator.objects import Json, dig
from hpcjob_operator.view.requests import host_ports_of, limits_of, requests_of
from hpcjob_operator.view.rules import PREFERRED, REQUIRED, LabelSelector, Rules, rules_of
from hpcjob_selector import Amounts, Spread
from hpcjob_selector.amounts import CPU, MEMORY
from hpcjob_selector.record.ports import HostPort


class Fill(IntEnum):
    """How a whole-node pod is sized to its node. A LimitRange can force it down this list."""

    REQUESTS = 0
    REQUESTS_AND_LIMITS = 1
    NOT_AT_ALL = 2


class PodTerm(NamedTuple):
    """One term of inter-pod affinity."""

    attracts: bool
    weight: int | None
    """None if it is required."""
    term: Json

    @property
    def selector(self) -> LabelSelector | None:
        stated = self.term.get("labelSelector")
        return None if stated is None else LabelSelector.parse(stated)

    def selects(self, labels: dict[str, str], namespace: str) -> bool:
        listed = self.term.get("namespaces")
        here = not listed or namespace in listed or self.term.get("namespaceSelector") is not None
        return here and self.selector is not None and self.selector.matches(labels)


def pod_terms(spec: Json) -> Iterator[PodTerm]:
    for kind, attracts in (("podAffinity", True), ("podAntiAffinity", False)):
        for term in dig(spec, "affinity", kind, REQUIRED) or ():
            yield PodTerm(attracts, None, term)
        for item in dig(spec, "affinity", kind, PREFERRED) or ():
            yield PodTerm(attracts, int(item["weight"]), item["podAffinityTerm"])


def claims_of(spec: Json) -> list[str]:
    claims = (
        dig(volume, "persistentVolumeClaim", "claimName") for volume in spec.get("volumes") or ()
    )
    return [name for name in claims if name]


@dataclass(frozen=True, slots=True)
class Needs:
    requests: Amounts
    limits: Amounts
    host_ports: frozenset[HostPort]
    rules: Rules
    spreads: tuple[Spread, ...]
    together: str | None
    """A label key of whose domains the pods, being drawn to each other, must share one."""
    gated: bool
    """Whether only kube-scheduler can finish placing the pods."""
    fills: tuple[str, ...] = ()
    """The resources that a whole-node pod is given all of."""
    fill: Fill = Fill.REQUESTS
    added: Amounts = field(default_factory=Amounts)
    """The part of `requests` that admission adds."""
    added_limits: Amounts = field(default_factory=Amounts)

    def outgrows(self, planned: "Needs") -> bool:
        """Whether pods that were placed by `planned` must be placed again."""
        return any(
            getattr(self, name) != getattr(planned, name)
            for name in ("requests", "host_ports", "spreads", "gated")
        )

    def admitted(self, sent: Json, pod: Json) -> "Needs":
        """With what the API server made of a pod that we sent."""
        seen = needs_of(
            pod, pod["metadata"].get("labels") or {}, pod["metadata"].get("namespace", "")
        )
        more = seen.requests.beyond(requests_of(sent)).beyond(self.added)
        more_limits = seen.limits.beyond(limits_of(sent)).beyond(self.added_limits)
        # A gated pod's node affinity has our own pin in it.
        own_affinity = {"affinity": None} if sent["spec"].get("schedulingGates") else {}
        rules = rules_of(pod["spec"] | own_affinity)
        return replace(
            self,
            requests=self.requests + more,
            limits=self.limits + more_limits,
            added=self.added + more,
            added_limits=self.added_limits + more_limits,
            host_ports=self.host_ports | (seen.host_ports - host_ports_of(sent["spec"])),
            rules=rules.keeping_affinity_of(self.rules) if own_affinity else rules,
            spreads=seen.spreads,
            gated=self.gated or seen.gated,
        )


def needs_of(template: Json, labels: dict[str, str], namespace: str, whole: bool = False) -> Needs:
    """`labels` are those that all of the group's pods have."""
    spec = template["spec"]
    requests = requests_of(template)
    terms = list(pod_terms(spec))
    mutual = [term for term in terms if term.weight is None and term.selects(labels, namespace)]
    constraints = spec.get("topologySpreadConstraints") or ()
    spreads = [Spread(term.term["topologyKey"]) for term in mutual if not term.attracts]
    spreads += [
        Spread(constraint["topologyKey"], max(int(constraint["maxSkew"]), 1), even=True)
        for constraint in constraints
        if constraint.get("whenUnsatisfiable") == "DoNotSchedule"
        and PodTerm(False, None, constraint).selects(labels, namespace)
    ]
    ephemeral = any("ephemeral" in volume for volume in spec.get("volumes") or ())
    return Needs(
        requests=requests,
        limits=limits_of(template),
        host_ports=host_ports_of(spec),
        rules=rules_of(spec),
        spreads=tuple(spreads),
        together=next((term.term["topologyKey"] for term in mutual if term.attracts), None),
        gated=bool(terms or constraints or ephemeral or spec.get("resourceClaims")),
        fills=tuple(name for name in (CPU, MEMORY) if whole and name not in requests),
    )

"""A job's spec as the selector's request, with what we have learnt about its pods since."""

import json
from dataclasses import replace
from math import inf

from hpcjob_operator.api.base import span
from hpcjob_operator.api.durations import seconds
from hpcjob_operator.api.job import GroupSpec, JobSpec
from hpcjob_operator.api.status import JobStatus
from hpcjob_operator.objects import GROUP_LABEL, JOB_LABEL, SSH_PORT, dig
from hpcjob_operator.sharing import one_copy
from hpcjob_operator.view.needs import Needs, claims_of, needs_of, pod_terms
from hpcjob_operator.view.quantity import QuantityError
from hpcjob_operator.view.rulebook import Blocked, Named, node_names
from hpcjob_operator.view.rules import Rules
from hpcjob_selector import Group, Preference, Request, Segment, Shape, ShapeAtLeast
from hpcjob_selector.amounts import MILLI
from hpcjob_selector.node import NotNamed
from hpcjob_selector.queue.model import Window
from hpcjob_selector.record.hostlist import HostlistError
from hpcjob_selector.record.ports import HostPort
from hpcjob_selector.request import AVOID, MAX_PODS

DEFAULT_GRACE = 30
LARGEST_TEMPLATE = 256 << 10
FAVOUR = 1 << 14
"""More than any preferred node affinity adds up to, and less than `AVOID`."""
NO_RULES = Rules((), (), ())

TEMPLATE_ERRORS = (ArithmeticError, AttributeError, KeyError, TypeError, ValueError)
"""What reading a template can raise: the API server checks its types only once it is a pod."""
MALFORMED = "a field of the pod template is missing, too large or of the wrong type ({!r})"


class InvalidJobError(ValueError):
    pass


class Blueprint:
    """For one generation of the spec."""

    def __init__(self, namespace: str, name: str, spec: JobSpec) -> None:
        self.spec, self._namespace, self._name = spec, namespace, name
        self.tried = False
        """Whether the API server has seen a pod of each group."""
        self.surroundings: dict[str, Rules] = {}
        """By group: what its volumes, and the pods that it seeks or shuns, say about nodes."""
        self.obstacle: Blocked | None = None
        self._request: tuple[object, Request] | None = None
        try:
            self.needs = {g.name: self._first_needs(g) for g in spec.groups}
            pods = [group.pod_spec for group in spec.groups]
            graces = (pod.get("terminationGracePeriodSeconds") for pod in pods)
            self.grace = max(DEFAULT_GRACE if grace is None else int(grace) for grace in graces)
            looks_around = any(claims_of(pod) or any(pod_terms(pod)) for pod in pods)
            self.survey_due = -inf if looks_around else inf
            """When to look at the surroundings next. Before the first look, it is not queued."""
            self._base = self._request_without_history()
            hash(self._base)
        except (InvalidJobError, QuantityError, HostlistError) as error:
            raise InvalidJobError(str(error)) from None
        except TEMPLATE_ERRORS as error:
            raise InvalidJobError(MALFORMED.format(error)) from None

    def _first_needs(self, group: GroupSpec) -> Needs:
        if (size := len(json.dumps(group.template))) > LARGEST_TEMPLATE:
            limit = f"{LARGEST_TEMPLATE >> 10} KiB"
            raise InvalidJobError(
                f"group {group.name}'s template has {size >> 10} KiB; the limit is {limit}"
            )
        labels = labels_of(self._name, group)
        whole = group.whole_nodes and _exclusive(group)
        needs = needs_of(group.template, labels, self._namespace, whole)
        if self.spec.framework == "MPI" and group.pod_spec.get("hostNetwork"):
            needs = replace(needs, host_ports=needs.host_ports | {HostPort(SSH_PORT)})
        return one_copy(needs)

    def learn(self, needs: dict[str, Needs]) -> bool:
        """Returns whether it was news."""
        if news := any(self.needs[name] != learnt for name, learnt in needs.items()):
            self.needs = self.needs | {name: one_copy(learnt) for name, learnt in needs.items()}
            self._base, self._request = self._request_without_history(), None
        return news

    def request(self, status: JobStatus, window: Window | None) -> Request:
        inputs = status.avoided_nodes, status.former_nodes, window, self.surroundings
        if not any(inputs):
            return self._base
        if not self._request or self._request[0] != inputs:
            likings = [Preference(window.nodes, 2 * FAVOUR)] if window else []
            if status.former_nodes:
                likings.append(Preference(Named(node_names(status.former_nodes)), FAVOUR))
            if status.avoided_nodes:
                likings.append(Preference(NotNamed(node_names(status.avoided_nodes)), 2 * AVOID))
            groups = tuple(self._with(group, likings) for group in self._base.groups)
            self._request = inputs, replace(self._base, groups=groups)
        return self._request[1]

    def _with(self, group: Group, likings: list[Preference]) -> Group:
        around = self.surroundings.get(group.name, NO_RULES)
        return replace(
            group,
            rules=group.rules + around.rules,
            rules_for_now=group.rules_for_now + around.rules_for_now,
            preferences=(*group.preferences, *around.preferences, *likings),
        )

    def _request_without_history(self) -> Request:
        where = self.spec.where
        together = (needs.together for needs in self.needs.values())
        return Request(
            groups=tuple(
                _group(group, self.needs[group.name], self._repels_others(group))
                for group in self.spec.groups
            ),
            within=where.within or next(filter(None, together), None),
            max_leaves=where.leaf_switches.max if where.leaf_switches else None,
            contiguous=bool(where.contiguous),
            required=node_names(where.required_nodes),
            excluded=node_names(where.excluded_nodes),
            ports=self.spec.ports or 0,
        )

    def _repels_others(self, group: GroupSpec) -> bool:
        return any(
            term.selects(labels_of(self._name, other), self._namespace)
            for term in pod_terms(group.pod_spec)
            if not term.attracts and term.weight is None
            for other in self.spec.groups
            if other is not group
        )

    @property
    def leaf_wait(self) -> float:
        limit = self.spec.where.leaf_switches
        return seconds(limit.wait) if limit and limit.wait else inf


def labels_of(job: str, group: GroupSpec) -> dict[str, str]:
    """Those that all of the group's pods have, in every attempt."""
    return {
        **(dig(group.template, "metadata", "labels") or {}),
        JOB_LABEL: job,
        GROUP_LABEL: group.name,
    }


def _exclusive(group: GroupSpec) -> bool:
    return group.whole_nodes if group.exclusive is None else group.exclusive


def _group(group: GroupSpec, needs: Needs, apart: bool) -> Group:
    rules = needs.rules.rules
    shape = Shape(
        group.min_sockets or 1, group.min_cores_per_socket or 0, group.min_threads_per_core or 1
    )
    return Group(
        name=group.name,
        requests=needs.requests,
        nodes=span(group.nodes) if group.nodes else None,
        pods=None if group.whole_nodes else group.pods or 1,
        pods_per_node=one_copy(span(group.pods_per_node or f"1-{MAX_PODS}")),
        total_cpu=(group.total_cpus or 0) * MILLI,
        exclusive=_exclusive(group),
        apart=apart,
        fills=needs.fills,
        segment=Segment(group.segment.size, group.segment.within) if group.segment else None,
        spreads=needs.spreads,
        host_ports=needs.host_ports,
        rules=rules if shape == Shape() else (*rules, ShapeAtLeast(shape)),
        rules_for_now=needs.rules.rules_for_now,
        preferences=needs.rules.preferences,
    )

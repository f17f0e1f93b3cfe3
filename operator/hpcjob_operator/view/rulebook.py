"""Partitions, reservations, priority classes and namespaces: who may run where, and how."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from hpcjob_operator.api.base import Selector, complaints
from hpcjob_operator.api.durations import duration, seconds
from hpcjob_operator.api.job import JobSpec
from hpcjob_operator.api.partition import PartitionSpec, ReservationSpec
from hpcjob_operator.api.phases import Cause
from hpcjob_operator.objects import Json, dig
from hpcjob_operator.view.quantity import parse_amounts
from hpcjob_operator.view.rules import LabelSelector, Matches
from hpcjob_selector import Node, Partition, Rule
from hpcjob_selector.queue.model import Limit, Policy, Window
from hpcjob_selector.record import hostlist

Spec = TypeVar("Spec", bound=BaseModel)
Value = TypeVar("Value")

IMPLIED = "default"
_NO_NAMES: frozenset[str] = frozenset()


class PriorityClass(NamedTuple):
    value: int = 0
    preempts: bool = True
    default: bool = False


class Terms(NamedTuple):
    """On which a job is queued."""

    partition: str
    priority: PriorityClass
    time_limit: float
    window: Window | None


class Blocked(NamedTuple):
    """Why a job is not in the queue."""

    cause: Cause
    message: str


@dataclass(frozen=True, slots=True)
class Named:
    names: frozenset[str]
    complaint: str = "not named"

    def accepts(self, node: Node) -> bool:
        return node.name in self.names


def node_names(text: str | None) -> frozenset[str]:
    return frozenset(hostlist.expand(text.lower())) if text else _NO_NAMES


def _selector(selector: Selector | None) -> LabelSelector:
    return LabelSelector.parse(selector.model_dump() if selector else None)


class Rulebook:
    def __init__(self, imply_partition: bool = True) -> None:
        self.changed = True
        self.reservations: dict[str, ReservationSpec] = {}
        self.windows: dict[str, Window] = {}
        self.priority_classes: dict[str, PriorityClass] = {}
        self.namespaces: dict[str, dict[str, str]] = {}
        self.faults: dict[tuple[type, str], str] = {}
        """By model and name: why an object could not be read, and so counts as absent."""
        self._partitions: dict[str, PartitionSpec] = {}
        self._implied = {IMPLIED: PartitionSpec(default=True)} if imply_partition else {}

    @property
    def partitions(self) -> dict[str, PartitionSpec]:
        broken = any(model is PartitionSpec for model, _ in self.faults)
        return self._partitions if self._partitions or broken else self._implied

    def put_partition(self, obj: Json) -> None:
        self._set(self._partitions, obj["metadata"]["name"], self._read(PartitionSpec, obj))

    def drop_partition(self, name: str) -> None:
        self.faults.pop((PartitionSpec, name), None)
        self._set(self._partitions, name, None)

    def put_reservation(self, obj: Json) -> None:
        name, spec, window = obj["metadata"]["name"], self._read(ReservationSpec, obj), None
        try:
            window = _window(name, spec) if spec else None
        except hostlist.HostlistError as error:
            self.faults[ReservationSpec, name], spec = f"nodeList: {error}", None
        self._set(self.reservations, name, spec)
        self._set(self.windows, name, window)

    def drop_reservation(self, name: str) -> None:
        self.faults.pop((ReservationSpec, name), None)
        self._set(self.reservations, name, None)
        self._set(self.windows, name, None)

    def put_priority_class(self, obj: Json) -> None:
        preempts = obj.get("preemptionPolicy") != "Never"
        found = PriorityClass(obj["value"], preempts, bool(obj.get("globalDefault")))
        self._set(self.priority_classes, obj["metadata"]["name"], found)

    def drop_priority_class(self, name: str) -> None:
        self._set(self.priority_classes, name, None)

    def put_namespace(self, obj: Json) -> None:
        changed = self.changed
        self._set(self.namespaces, obj["metadata"]["name"], dig(obj, "metadata", "labels") or {})
        # Namespaces come and go all day, and mostly no rule looks at them.
        self.changed = changed or (self.changed and any(self._namespace_selectors()))

    def drop_namespace(self, name: str) -> None:
        self.namespaces.pop(name, None)

    def policies(self) -> list[Policy]:
        return [self._policy(name, spec) for name, spec in self.partitions.items()]

    def defaults(self) -> list[str]:
        return sorted(name for name, spec in self.partitions.items() if spec.default)

    def terms(self, namespace: str, spec: JobSpec) -> Terms | Blocked:
        name = spec.partition or next(iter(self.defaults()), None)
        if name is None:
            return Blocked(Cause.PARTITION, "no partition is the default: set spec.partition")
        if not (partition := self.partitions.get(name)):
            return Blocked(Cause.PARTITION, f"there is no usable HPCPartition {name}")
        if not self._admits(partition.namespace_selector, namespace):
            return Blocked(Cause.FORBIDDEN, f"partition {name} is closed to namespace {namespace}")
        if namespace not in self.namespaces and any(self._namespace_selectors()):
            return Blocked(
                Cause.PARTITION, f"the labels of namespace {namespace} are not known yet"
            )
        limit = seconds(in_force) if (in_force := self.time_limit(name, spec)) else inf
        if spec.time_limit and seconds(spec.time_limit) > limit:
            message = f"lower timeLimit: partition {name} allows at most {in_force}"
            return Blocked(Cause.FORBIDDEN, message)
        priority = self._priority(name, partition, spec)
        window = self._reserved(namespace, spec.reservation) if spec.reservation else None
        if isinstance(priority, Blocked):
            return priority
        return window if isinstance(window, Blocked) else Terms(name, priority, limit, window)

    def time_limit(self, partition: str, spec: JobSpec) -> str | None:
        """The one in force."""
        rules = self.partitions.get(partition) or PartitionSpec()
        stated = (spec.time_limit or rules.default_time_limit, rules.max_time_limit)
        limits = [seconds(limit) for limit in stated if limit]
        return duration(min(limits)) if limits else None

    def _priority(
        self, name: str, partition: PartitionSpec, spec: JobSpec
    ) -> PriorityClass | Blocked:
        in_templates = (group.pod_spec.get("priorityClassName") for group in spec.groups)
        named = [str(each) for each in (spec.priority_class_name, *in_templates) if each]
        allowed = partition.priority_classes
        for each in named:
            if each.startswith("system-") if allowed is None else each not in allowed:
                return Blocked(
                    Cause.FORBIDDEN, f"partition {name} does not allow PriorityClass {each}"
                )
            if each not in self.priority_classes:
                return Blocked(Cause.PRIORITY, f"there is no PriorityClass {each}")
        defaults = (each for each in self.priority_classes.values() if each.default)
        return self.priority_classes[named[0]] if named else min(defaults, default=PriorityClass())

    def _reserved(self, namespace: str, name: str) -> Window | Blocked:
        if not (reservation := self.reservations.get(name)):
            return Blocked(Cause.RESERVATION, f"there is no usable HPCReservation {name}")
        if reservation.type == "Access" and self._admits(reservation.namespace_selector, namespace):
            return self.windows[name]
        return Blocked(Cause.FORBIDDEN, f"reservation {name} is closed to namespace {namespace}")

    def _admits(self, selector: Selector | None, namespace: str) -> bool:
        return not selector or _selector(selector).matches(self.namespaces.get(namespace, {}))

    def _namespace_selectors(self) -> Iterator[Selector | None]:
        for partition in self._partitions.values():
            yield partition.namespace_selector
            yield from (limit.namespace_selector for limit in partition.limits or ())
        yield from (each.namespace_selector for each in self.reservations.values())

    def _policy(self, name: str, spec: PartitionSpec) -> Policy:
        selector = _selector(spec.node_selector)
        levels = spec.topology.levels if spec.topology else None
        partition = Partition(
            name=name,
            rules=(Matches.selector(selector, "outside the partition"),) if selector else (),
            levels=None if levels is None else tuple(levels),
            placement_sets=tuple(spec.placement_sets or ()),
            span_sets=spec.span_sets,
        )
        limits = tuple(
            Limit(
                self._selected(limit.namespace_selector),
                parse_amounts(limit.resources),
                limit.max_running_jobs,
            )
            for limit in spec.limits or ()
        )
        preemption = spec.preemption != "Never"
        return Policy(partition, spec.order, seconds(spec.starvation_after), preemption, limits)

    def _selected(self, selector: Selector | None) -> frozenset[str] | None:
        if not (parsed := _selector(selector)):
            return None
        return frozenset(name for name, labels in self.namespaces.items() if parsed.matches(labels))

    def _read(self, model: type[Spec], obj: Json) -> Spec | None:
        key = model, obj["metadata"]["name"]
        self.faults.pop(key, None)
        try:
            return model.model_validate(obj.get("spec") or {}, extra="ignore")
        except ValidationError as error:
            self.faults[key] = complaints(error)
            self.changed = True
            return None

    def _set(self, table: dict[str, Value], name: str, value: Value | None) -> None:
        self.changed |= table.get(name) != value
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value


def _window(name: str, spec: ReservationSpec) -> Window:
    nodes: Rule = Named(node_names(spec.node_list))
    if spec.node_selector:
        nodes = Matches.selector(_selector(spec.node_selector), "not reserved")
    start = spec.start.timestamp()
    return Window(name, nodes, start, start + seconds(spec.duration))

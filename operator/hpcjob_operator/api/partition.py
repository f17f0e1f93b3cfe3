"""HPCPartition and HPCReservation: what an administrator says about nodes."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from hpcjob_operator.api.base import (
    Check,
    Checked,
    Duration,
    Form,
    Hostlist,
    LabelKey,
    ObjectName,
    Selector,
    not_zero,
)
from hpcjob_operator.api.durations import duration
from hpcjob_operator.api.status import Condition, Time
from hpcjob_selector.queue.model import DEFAULT_STARVATION_AFTER, Order
from hpcjob_selector.record.allocation import Model

Quantity = Annotated[
    StrictInt | str,
    Form(r"[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?", "must be a quantity such as 8 or 16Gi", 32),
]


class TopologySpec(Model):
    """Where to read the switches from."""

    levels: Annotated[list[LabelKey], Field(max_length=8)] | None = None
    """Node label keys, leaf first. Empty selects by node name alone. Left out, the labels of any
    recognised scheme are used."""


class LimitSpec(Model):
    """What each of the selected namespaces may hold of the partition at once."""

    namespace_selector: Selector | None = None
    """The namespaces. Left out, all."""
    resources: Annotated[dict[str, Quantity], Field(max_length=32)] | None = None
    """Such as cpu, memory, pods or nvidia.com/gpu. Exclusive nodes count whole."""
    max_running_jobs: Annotated[StrictInt, Field(ge=0)] | None = None
    """The most jobs that hold nodes."""


class PartitionSpec(Checked):
    """A set of nodes with a queue of its own. Partitions may overlap."""

    node_selector: Selector | None = None
    """The nodes. Left out, all."""
    default: StrictBool = False
    """Whether jobs that name no partition run here."""
    topology: TopologySpec | None = None
    """Where to read the switches from."""
    placement_sets: Annotated[list[LabelKey], Field(max_length=8)] | None = None
    """Node label keys. Nodes with one value form a set, and a job takes the smallest that fits."""
    span_sets: StrictBool = True
    """Whether a job too large for every placement set may run across them."""
    default_time_limit: Duration | None = None
    """For jobs that have none."""
    max_time_limit: Duration | None = None
    """Jobs that ask for more wait until they ask for less. Without a default, it is the default."""
    namespace_selector: Selector | None = None
    """The namespaces that may use the partition. Left out, all."""
    priority_classes: Annotated[list[ObjectName], Field(max_length=64)] | None = None
    """The PriorityClasses that jobs and their templates may name. Left out, all but `system-*`."""
    limits: Annotated[list[LimitSpec], Field(max_length=32)] | None = None
    """Every limit that selects a namespace applies to it."""
    order: Order = Order.FIFO
    """Among equals, FIFO is by arrival; Slowdown favours jobs that wait long for their length."""
    starvation_after: Duration = duration(DEFAULT_STARVATION_AFTER)
    """Jobs that have waited this long go before all others of their priority."""
    preemption: Literal["Never", "LowerPriority"] = "Never"
    """Whether a job may have whole gangs of lower priority requeued to make room for it."""

    checks = (
        not_zero("defaultTimeLimit", "default_time_limit"),
        not_zero("maxTimeLimit", "max_time_limit"),
    )


class PartitionStatus(Model):
    """The partition's size and load."""

    nodes: int
    """Nodes that match the selector."""
    idle_nodes: int
    """Those that are ready and have no HPCJob."""
    running_jobs: int
    """Jobs that hold nodes."""
    pending_jobs: int
    """Jobs in the queue."""
    conditions: list[Condition]
    """Ready is false, with the cause, when the partition is misconfigured."""


class ReservationSpec(Checked):
    """Keeps nodes free of jobs for a time, or free for some jobs."""

    type: Literal["Maintenance", "Access"]
    """Under Maintenance no job may run; under Access, only those that name the reservation."""
    node_list: Hostlist | None = None
    """The nodes, as a hostlist."""
    node_selector: Selector | None = None
    """The nodes, by their labels."""
    start: Time
    """When it begins, such as 2030-01-31T08:00:00Z."""
    duration: Duration
    """How long it lasts."""
    namespace_selector: Selector | None = None
    """For Access: the namespaces whose jobs may name it. Left out, all."""

    checks = (
        not_zero("duration", "duration"),
        Check(
            "set either nodeList or nodeSelector",
            "has(self.nodeList) != has(self.nodeSelector)",
            lambda spec: (spec.node_list is None) != (spec.node_selector is None),
        ),
        Check(
            "namespaceSelector is only for type Access",
            "self.type == 'Access' || !has(self.namespaceSelector)",
            lambda spec: spec.type == "Access" or spec.namespace_selector is None,
        ),
    )


class ReservationStatus(Model):
    """Where the reservation stands."""

    phase: Literal["Upcoming", "Active", "Ended"]
    """Whether it has begun."""
    nodes: int
    """How many nodes it covers."""
    conditions: list[Condition]
    """Ready is false, with the cause, when the reservation is misconfigured."""

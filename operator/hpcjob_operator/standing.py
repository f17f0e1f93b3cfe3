"""The status of partitions and reservations, with a condition that says what is misconfigured."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from time import time

import numpy as np
from pydantic import BaseModel, TypeAdapter

from hpcjob_operator.answers import node_states
from hpcjob_operator.api.durations import seconds
from hpcjob_operator.api.partition import (
    PartitionSpec,
    PartitionStatus,
    ReservationSpec,
    ReservationStatus,
)
from hpcjob_operator.api.status import Condition
from hpcjob_operator.jobs.transitions import condition
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import PARTITIONS, Resource
from hpcjob_operator.kube.slots import Urgency
from hpcjob_operator.objects import Json, dig
from hpcjob_operator.view.rulebook import Named
from hpcjob_operator.world import World
from hpcjob_selector.arrays import Bools
from hpcjob_selector.record import hostlist

log = logging.getLogger(__name__)

LOOK_EVERY = 2
_CONDITIONS = TypeAdapter(list[Condition])

Problem = tuple[str, str]


class Standing:
    def __init__(self, world: World, client: Client) -> None:
        self._world, self._client = world, client
        self._stored: dict[tuple[Resource, str], Json] = {}

    def put(self, resource: Resource, obj: Json) -> None:
        self._stored[resource, obj["metadata"]["name"]] = obj.get("status") or {}

    def drop(self, resource: Resource, name: str) -> None:
        self._stored.pop((resource, name), None)

    async def run(self, lull: Callable[[], Awaitable[None]]) -> None:
        while True:
            await lull()
            for (resource, name), status in self._news():
                path = resource.path(None, name, "status")
                try:
                    await self._client.call(
                        "PATCH", path, {"status": status}, urgency=Urgency.BACKGROUND
                    )
                except ApiError as error:
                    log.warning("cannot write a status", extra={"object": name, "error": error})
            await asyncio.sleep(LOOK_EVERY)

    def _news(self) -> list[tuple[tuple[Resource, str], Json]]:
        if not self._stored or self._world.rulebook.changed:
            return []
        queue, states = self._world.queue, node_states(self._world)
        idle = ~(states["busy"] | states["down"])
        running = Counter(run.job.partition for run in queue.running.values())
        pending: Counter[str] = Counter()
        for key, lane in queue.lanes.items():
            pending[key.partition] += len(lane.entries)
        news = []
        for (resource, name), stored in self._stored.items():
            status: BaseModel
            if resource is PARTITIONS:
                status = self._of_partition(name, stored, idle, running[name], pending[name])
            else:
                status = self._of_reservation(name, stored)
            if (dumped := status.model_dump(mode="json")) != stored:
                news.append(((resource, name), dumped))
        return news

    def _of_partition(
        self, name: str, stored: Json, idle: Bools, running: int, pending: int
    ) -> PartitionStatus:
        policy = self._world.queue.policies.get(name)
        inventory = self._world.ledger.inventory
        member = inventory.topology(policy.partition).member if policy else np.zeros_like(idle)
        return PartitionStatus(
            nodes=int(np.count_nonzero(member)),
            idle_nodes=int(np.count_nonzero(member & idle)),
            running_jobs=running,
            pending_jobs=pending,
            conditions=_ready(stored, list(self._partition_problems(name, member))),
        )

    def _partition_problems(self, name: str, member: Bools) -> Iterator[Problem]:
        rulebook = self._world.rulebook
        if not (spec := rulebook.partitions.get(name)):
            yield "Invalid", rulebook.faults.get((PartitionSpec, name), "")
            return
        if not member.any():
            yield "NoNodes", "no node matches nodeSelector"
        if spec.default and (first := rulebook.defaults()[0]) != name:
            yield "SecondDefault", f"partition {first} is marked default too, and is the one used"
        partition = self._world.queue.policies[name].partition
        topology = self._world.ledger.inventory.topology(partition)
        for key in (*(partition.levels or ()), *partition.placement_sets):
            if member.any() and not topology.domains(key)[1]:
                yield "UnknownLabel", f"none of its nodes has the label {key}"
        default, most = spec.default_time_limit, spec.max_time_limit
        if default and most and seconds(default) > seconds(most):
            yield "TimeLimits", "defaultTimeLimit exceeds maxTimeLimit, which is used instead"
        for missing in sorted(set(spec.priority_classes or ()) - rulebook.priority_classes.keys()):
            yield "UnknownPriorityClass", f"there is no PriorityClass {missing}"

    def _of_reservation(self, name: str, stored: Json) -> ReservationStatus:
        rulebook, inventory, now = self._world.rulebook, self._world.ledger.inventory, time()
        if not (window := rulebook.windows.get(name)):
            fault = rulebook.faults.get((ReservationSpec, name), "")
            return ReservationStatus(
                phase="Upcoming", nodes=0, conditions=_ready(stored, [("Invalid", fault)])
            )
        nodes = int(np.count_nonzero(inventory.mask(window.nodes)))
        listed = window.nodes.names if isinstance(window.nodes, Named) else ()
        problems = [] if nodes else [("NoNodes", "it covers no node")]
        if len(listed) > nodes:
            unknown = sorted(node for node in listed if not inventory.get(node))
            problems.append(("UnknownNodes", f"there is no node {hostlist.compress(unknown[:20])}"))
        return ReservationStatus(
            phase="Upcoming" if now < window.start else "Active" if now < window.end else "Ended",
            nodes=nodes,
            conditions=_ready(stored, problems),
        )


def _ready(stored: Json, problems: list[Problem]) -> list[Condition]:
    earlier = _CONDITIONS.validate_python(dig(stored, "conditions") or [], extra="ignore")
    reason = problems[0][0] if problems else "Ready"
    message = "; ".join(text for _, text in problems)
    return [condition(earlier, "Ready", not problems, reason, message, time())]

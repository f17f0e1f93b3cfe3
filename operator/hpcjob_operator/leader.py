"""What the replica that holds the Lease does: read everything, then keep every loop going."""

import asyncio
import gc
import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from time import time
from typing import Any

from hpcjob_operator import metrics
from hpcjob_operator.handlers import OwnKind, run_kopf
from hpcjob_operator.jobs.controller import Controller
from hpcjob_operator.jobs.events import Events
from hpcjob_operator.jobs.ids import Ids
from hpcjob_operator.jobs.job import Job, key_of
from hpcjob_operator.jobs.reports import Reporter
from hpcjob_operator.kube import paths
from hpcjob_operator.kube.client import Client, until_answered
from hpcjob_operator.kube.paths import Resource
from hpcjob_operator.kube.watch import Receiver, Watch, by_uid
from hpcjob_operator.objects import Json
from hpcjob_operator.pacing import paced
from hpcjob_operator.queries import Queries
from hpcjob_operator.scheduler import Scheduler
from hpcjob_operator.settings import Settings
from hpcjob_operator.standing import Standing
from hpcjob_operator.world import World
from hpcjob_selector.record import hostlist

log = logging.getLogger(__name__)

EVENTS_CAN_WAIT = 20


class Leader:
    """Its tasks all belong to one group, so that if any dies, the process does."""

    def __init__(
        self, client: Client, settings: Settings, namespace: str, tasks: asyncio.TaskGroup
    ) -> None:
        self._client, self._tasks = client, tasks
        world = self._world = World(settings.port_range, settings.implied_partition)
        self._ids = Ids(client, namespace, world.ledger.room.ports)
        self._events = Events(client)
        self._controller = Controller(
            world, client, self._ids, self._events, settings.cluster_domain, self._spawn
        )
        self._reporter = Reporter(world, self._controller.poke)
        self._scheduler = Scheduler(world, self._controller, self._reporter, self._ids)
        self._queries = Queries(world, client, self._controller.surveyor)
        self._standing = Standing(world, client)
        self._caught_up = False
        self._listed: dict[str, Job] = {}

    async def take_over(self, catch_signals: Callable[[], None]) -> None:
        """Decides nothing until every list has been read. Returns once it is scheduling."""
        gc.disable()  # What the lists leave behind stays, so there is nothing to find in it.
        world, wake, lull = self._world, self._scheduler.wake, self._scheduler.lull
        watches = [Watch(self._client, *pair, wake) for pair in self._built_in_kinds().items()]
        kinds = [OwnKind(self._client, *pair, wake) for pair in self._own_kinds().items()]
        for watch in watches:
            self._spawn(watch.run())
        for kind in kinds:
            await until_answered(kind.list_all)
        for watch in watches:
            await watch.listed.wait()
        await until_answered(
            partial(self._ids.open, [job.id or 0 for job in self._listed.values()])
        )
        world.ledger.room.ports.cursor = self._ids.cursor
        await self._adopt_jobs()
        gc.freeze()
        gc.enable()
        metrics.REGISTRY.register(metrics.Census(world))
        for loop in (
            self._scheduler.run(),
            self._reporter.run(lull),
            self._events.run(partial(lull, EVENTS_CAN_WAIT)),
            self._standing.run(lull),
            self._queries.answer_all(lull),
            self._queries.delete_old(),
            self._ids.keep_cursor_saved(),
            *(kind.keep_listing() for kind in kinds),
        ):
            self._spawn(loop)
        # kopf takes the signals each time it starts.
        self._spawn(run_kopf(self._client, kinds, on_start=catch_signals))
        log.info(
            "scheduling",
            extra={"nodes": len(world.ledger.inventory.row_of), "jobs": len(world.jobs)},
        )

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            self._tasks.create_task(work)
        except RuntimeError:
            work.close()  # The group is shutting down, and a last event or timer came in.

    def _built_in_kinds(self) -> dict[Resource, Receiver]:
        world = self._world
        workloads, rulebook, quotas = world.workloads, world.rulebook, world.quotas
        return {
            paths.NODES: Receiver(workloads.put_node, workloads.drop_node),
            paths.PODS: Receiver(workloads.put_pod, workloads.drop_pod, by_uid),
            paths.NAMESPACES: Receiver(rulebook.put_namespace, rulebook.drop_namespace),
            paths.PRIORITY_CLASSES: Receiver(
                rulebook.put_priority_class, rulebook.drop_priority_class
            ),
            paths.QUOTAS: Receiver(quotas.put, quotas.drop, by_uid),
        }

    def _own_kinds(self) -> dict[Resource, Receiver]:
        rulebook = self._world.rulebook
        return {
            paths.PARTITIONS: self._with_status(
                paths.PARTITIONS, rulebook.put_partition, rulebook.drop_partition
            ),
            paths.RESERVATIONS: self._with_status(
                paths.RESERVATIONS, rulebook.put_reservation, rulebook.drop_reservation
            ),
            paths.JOBS: Receiver(self._put_job, self._controller.vanish, key_of),
            paths.QUERIES: Receiver(self._queries.put, self._queries.drop, by_uid),
        }

    def _with_status(
        self, resource: Resource, put: Callable[[Json], None], drop: Callable[[str], None]
    ) -> Receiver:
        def put_both(obj: Json) -> None:
            put(obj)
            self._standing.put(resource, obj)

        def drop_both(name: str) -> None:
            drop(name)
            self._standing.drop(resource, name)

        return Receiver(put_both, drop_both)

    def _put_job(self, obj: Json) -> None:
        if self._caught_up:
            self._controller.observe(obj)
        else:
            job = self._listed[key_of(obj)] = Job.of(obj)
            job.update(obj)

    async def _adopt_jobs(self) -> None:
        """In the order in which they were placed: of two that conflict, the later is requeued."""
        world = self._world
        world.reconfigure(time())
        world.reconfigured = False

        def seniority(job: Job) -> tuple[float, int, int]:
            placed = job.status.scheduled_time
            return (
                placed.timestamp() if placed else job.created,
                job.status.phase != "Running",
                job.version,
            )

        jobs = sorted(self._listed.values(), key=seniority)
        async for job in paced(jobs):
            self._controller.changed(job)
            if (hold := job.status.hold) and job.booking in world.queue.waiting:
                with suppress(hostlist.HostlistError):
                    world.queue.restore_hold(
                        job.booking, hostlist.expand(hold.node_list), hold.since.timestamp()
                    )
        self._listed.clear()
        self._caught_up = True
        await self._controller.begin(jobs)

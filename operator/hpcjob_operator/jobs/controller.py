"""Drives each job: takes its next step, until there is none.

Steps follow from the present state, never from the event that led to it, so a lost event, a failed
write or a restart only delays them.
"""

import asyncio
from collections.abc import Callable
from math import inf
from time import monotonic, time

from hpcjob_operator import metrics
from hpcjob_operator.api.phases import Cause, Phase
from hpcjob_operator.jobs import liveness, stop
from hpcjob_operator.jobs.events import Events
from hpcjob_operator.jobs.ids import Ids
from hpcjob_operator.jobs.job import Job, Start, key_of
from hpcjob_operator.jobs.outcome import Roster, next_change
from hpcjob_operator.jobs.start import Starter
from hpcjob_operator.jobs.status import StatusWriter
from hpcjob_operator.jobs.survey import Surveyor
from hpcjob_operator.jobs.transitions import TABLE, Change, Event
from hpcjob_operator.jobs.turns import Spawn, Turns
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import JOBS
from hpcjob_operator.objects import Json
from hpcjob_operator.pacing import paced
from hpcjob_operator.view.gangs import GangPod, State
from hpcjob_operator.world import World

REMEMBER_DELETED = 30
SHORTEST_TIMER = 0.1
WATCH_PATIENCE = 3
SETTLE_PER_POD = 50e-6
"""A step reads all of a gang's pods, so those of a large one are left to pile up for a moment."""


class Controller:
    def __init__(
        self,
        world: World,
        client: Client,
        ids: Ids,
        events: Events,
        cluster_domain: str,
        spawn: Spawn,
    ) -> None:
        self._world, self._client, self._ids, self._events = world, client, ids, events
        self._writer = StatusWriter(client, events, self.observe, self.vanish)
        self._starter = Starter(world, client, cluster_domain)
        self.surveyor = Surveyor(world, client, cluster_domain)
        self._turns = Turns(self._step, spawn)
        self.poke = self._turns.poke
        self.on_accounted: Callable[[Job], None] = lambda job: None
        world.workloads.on_gang_pod = self._on_gang_pod
        world.workloads.on_node_removed = self._on_node_removed

    async def begin(self, jobs: list[Job]) -> None:
        """Gives each job its first turn."""
        self._turns.begun = True
        async for job in paced(jobs):
            self.poke(job)

    def observe(self, obj: Json) -> None:
        job = self._world.jobs.get(key_of(obj)) or Job.of(obj)
        if not job.gone and job.update(obj):
            self.changed(job)

    def vanish(self, key: str) -> None:
        if (job := self._world.jobs.get(key)) and not job.gone:
            job.gone = True
            self.changed(job)

    def changed(self, job: Job) -> None:
        world = self._world
        world.index(job)
        self.account(job)
        if job.unreadable and not job.gone:
            self._events.post(job, "Unreadable", f"{job.unreadable}; the job is left alone", True)
        if job.gone:
            asyncio.get_running_loop().call_later(REMEMBER_DELETED, self._forget, job)
        for other in (job, *world.followers(job), *world.followed(job)):
            self.poke(other)

    def account(self, job: Job, now: float | None = None) -> None:
        self._world.account(job, now or time())
        self.on_accounted(job)

    def _on_gang_pod(self, pod: GangPod) -> None:
        if not (job := self._world.jobs.get(pod.job)):
            self._world.workloads.forget_gone(pod.job, except_gang=None)
        elif not _is_our_own_doing(self._world, job, pod):
            pods = len(self._world.workloads.pods_of[pod.job])
            self.poke(job, pods * SETTLE_PER_POD if pods > 64 else 0)

    def _on_node_removed(self, name: str) -> None:
        for run in self._world.queue.running.values():
            if name in self._world.ledger.bookings[run.job.key].placement.nodes:
                self.poke(self._world.job_of(run.job))

    def _forget(self, job: Job) -> None:
        if job.placement or not self._turns.retire(job):
            asyncio.get_running_loop().call_later(REMEMBER_DELETED, self._forget, job)
            return
        del self._world.jobs[job.key]
        self._world.workloads.forget_gone(job.key, except_gang=None)

    async def _step(self, job: Job) -> bool:
        """Returns whether it did anything."""
        world = self._world
        if job.unreadable and not job.gone:
            return False
        if job.start and not job.start.committed:
            await self._advance(job, job.start)
            return True
        if job.id is None and not job.gone:
            job.id = await self._ids.take()
        # One reading for the whole step: a moment that passed between two would get no timer.
        now = time()
        self.account(job, now)
        change = None if job.gone else next_change(world, job, now)
        if change and await self._ripe(job, change):
            await self._writer.write(job, change)
            return True
        if await self._release(job):
            return True
        world.workloads.forget_gone(job.key, except_gang=job.gang)
        if pods := stop.strays(world, job):
            await stop.sweep(self._client, job, pods)
            return True
        just_booked = job.start and not job.start.committed
        return not (job.gone or just_booked) and await self._idle(job, now)

    async def _advance(self, job: Job, start: Start) -> None:
        placement = job.placement
        assert placement, "a start is booked"
        stale = job.gone or job.cancelled or job.verdict or job.generation != start.generation
        if stale or job.status.phase is not Phase.PENDING:
            self._world.release(job)
        elif start.created is None:
            await self._starter.create(job, start, placement)
        elif not (change := self._starter.commit(job, start, placement)):
            self._world.release(job)
        else:
            try:
                await self._writer.write(job, change)
            except ApiError as error:
                # After any other failure the write may yet land, so the booking must stay.
                if error.code not in (413, 422) and "too large" not in error.message:
                    raise
                self._world.release(job, Change(Event.FAILED, Cause.INVALID, error.message))
        if job.start is not start or start.committed:
            self._world.quotas.recheck(job.namespace)
            self.account(job)

    async def _ripe(self, job: Job, change: Change) -> bool:
        """Blame for the program must wait until its other nodes have shown that they are alive."""
        if change.event not in TABLE[job.status.phase]:
            job.verdict = None
            return False
        if change.cause is Cause.POD_FAILED:
            roster, version = Roster(self._world, job), job.version
            nodes = {member.seat.node for member in roster.having(State.RUNNING)}
            nodes -= {member.seat.node for member in roster.having(State.FAILED)}
            job.vigil = job.vigil or liveness.Vigil(time())
            alive = await job.vigil.all_alive(self._client, nodes, time())
            if not alive or job.version != version or job.gone:
                self.poke(job, liveness.LOOK_EVERY)
                return False
        return True

    async def _release(self, job: Job) -> bool:
        if job.gone or not job.status.phase.holds_nodes:
            return False
        if members := self._starter.unreleased(job) if job.status.phase is Phase.STARTING else []:
            await self._starter.release(job, members)
        if job.start and job.start.committed and not job.verdict:
            metrics.ALLOCATION_LATENCY.observe(monotonic() - job.start.enabled_at)
            job.start = None
            self.on_accounted(job)
        return bool(members)

    async def _watch_over(self, job: Job, now: float) -> None:
        roster, placed = Roster(self._world, job), job.status.scheduled_time
        job.refused_since = min(job.refused_since, now) if roster.refused_by_scheduler() else inf
        self.poke(job, max(roster.deadline() - now, SHORTEST_TIMER))
        if unseen := [member for member in roster.having(State.WAITING) if not member.pod]:
            self.poke(job, WATCH_PATIENCE)
            if placed and now > placed.timestamp() + WATCH_PATIENCE:
                await self._starter.look_for_unseen(job, unseen)

    async def _idle(self, job: Job, now: float) -> bool:
        """What is left to do when nothing is urgent, and when to look again."""
        status = job.status
        if status.phase.finished:
            return await self._expire(job, now)
        if status.phase.holds_nodes:
            await self._watch_over(job, now)
        if status.phase is not Phase.PENDING or not job.blueprint:
            return False
        if now >= job.plans.survey_due:
            await self.surveyor.look_around(job, now)
            return True
        self.poke(job, job.plans.survey_due - now)
        if status.backs_off_until > now:
            self.poke(job, status.backs_off_until - now)
            return False
        return await self._report(job)

    async def _report(self, job: Job) -> bool:
        report, job.report = job.report, None
        if not report:
            return False
        blueprint = job.plans
        news = job.status.observed_generation != job.generation
        if not blueprint.tried and (news or report.cause is Cause.NEVER_FITS):
            verdict = await self.surveyor.try_out(job)
            if job.blueprint is blueprint and not job.start:
                job.verdict = verdict  # The reporter looks again, with what has been learnt.
        elif report.differs_from(job.status) or news:
            await self._writer.write(job, report)
        return True

    async def _expire(self, job: Job, now: float) -> bool:
        ttl = job.spec.ttl_seconds_after_finished if job.blueprint else None
        if ttl is None or not job.status.completion_time:
            return False
        if (left := job.status.completion_time.timestamp() + ttl - now) > 0:
            self.poke(job, left)
            return False
        # Jobs that come after it must first have taken note of its outcome.
        for follower in self._world.followers(job):
            if any(other.job == job.name for other in self._world.unmet_dependencies(follower)):
                return False
        await self._client.delete(JOBS.path(job.namespace, job.name), job.uid)
        self.vanish(job.key)
        return True


def _is_our_own_doing(world: World, job: Job, pod: GangPod) -> bool:
    """Whether the watch merely shows a pod that we have just created or bound."""
    booking = world.ledger.bookings.get(job.booking) if pod.gang == job.gang else None
    seat = booking.seats.get((pod.group, pod.ordinal)) if booking else None
    quiet = pod.state is State.WAITING and not pod.detail and job.refused_since == inf
    return bool(seat and quiet and pod.node in (None, seat.node))

"""The scheduling loop: runs the planner whenever that could help, and hands its decisions on."""

import asyncio
from contextlib import suppress
from math import inf
from time import monotonic, time

from hpcjob_operator import metrics
from hpcjob_operator.api.phases import Cause
from hpcjob_operator.jobs import refusals
from hpcjob_operator.jobs.controller import Controller
from hpcjob_operator.jobs.ids import Ids
from hpcjob_operator.jobs.job import Job, Start
from hpcjob_operator.jobs.outcome import interrupted
from hpcjob_operator.jobs.reports import Reporter
from hpcjob_operator.world import World
from hpcjob_selector.queue import model
from hpcjob_selector.queue.planner import Planner

LONGEST_SLEEP = 60
"""The wall clock may be set while we sleep."""
SHORTEST_PAUSE = 0.001
LONGEST_DEFERRAL = 2
"""For how long starts may keep lesser work waiting."""


class Scheduler:
    def __init__(self, world: World, controller: Controller, reporter: Reporter, ids: Ids) -> None:
        self._world, self._controller, self._reporter, self._ids = world, controller, reporter, ids
        self._planner = Planner(world.queue)
        self._news = asyncio.Event()
        self._room_appeared = monotonic()
        self._starting: set[Job] = set()
        self._quiet = asyncio.Event()
        self._quiet.set()
        self._busy_since = inf
        controller.on_accounted = self._on_accounted

    def wake(self) -> None:
        """After any change. Most, such as heartbeats, give the planner nothing to do."""
        world = self._world
        if world.ledger.freed or world.rulebook.changed or world.reconfigured:
            if not self._news.is_set():
                self._room_appeared = monotonic()
            self._news.set()
        elif world.queue.awake:
            self._news.set()

    async def lull(self, longest: float = LONGEST_DEFERRAL) -> None:
        """Returns once no gang is being started, or once that has gone on for too long."""
        if (patience := self._busy_since + longest - monotonic()) > 0 and self._starting:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._quiet.wait()

    async def run(self) -> None:
        while True:
            self._news.clear()
            self._take_in_new_rules()
            pause = self._plan() if self._planner.next_pass() <= time() else 0
            if (wait := self._planner.next_pass() - time()) > 0:
                await self._sleep(wait)
            else:
                await asyncio.sleep(pause)

    def _plan(self) -> float:
        """Returns how long to leave the event loop to others, if there is more to look at."""
        began = monotonic()
        decisions = self._planner.plan(time())
        metrics.SELECTION.observe(took := monotonic() - began)
        for decision in decisions:
            self._carry_out(decision)
        self._reporter.after_pass()
        if decisions:
            return SHORTEST_PAUSE
        # Going through a long queue in vain must not slow the jobs that can start.
        return max(took * (3 if self._starting else 0.25), SHORTEST_PAUSE)

    async def _sleep(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(min(seconds, LONGEST_SLEEP)):
                await self._news.wait()
        except TimeoutError:
            self._room_appeared = monotonic()

    def _take_in_new_rules(self) -> None:
        world = self._world
        if world.rulebook.changed:
            world.reconfigure(time())
        if world.reconfigured:
            world.reconfigured = False
            for job in world.outdated():
                self._controller.account(job)

    def _carry_out(self, decision: model.Decision) -> None:
        job = self._world.job_of(decision.job)
        if isinstance(decision, model.Evict):
            job.verdict = interrupted(job, Cause.PREEMPTED, decision.message)
        elif isinstance(decision, model.Reject):
            job.verdict = refusals.malformed(decision.error)
        else:
            job.placement, job.report = decision.placement, None
            job.start = Start(
                job.generation, max(job.queued_at, self._room_appeared), decision.vacate_by
            )
            self._ids.cursor = self._world.ledger.room.ports.cursor
            self._on_accounted(job)
        self._controller.poke(job)

    def _on_accounted(self, job: Job) -> None:
        self._reporter.note(job)
        if job.start:
            if not self._starting:
                self._busy_since = monotonic()
            self._starting.add(job)
            self._quiet.clear()
        else:
            self._starting.discard(job)
            if not self._starting:
                self._quiet.set()
        self.wake()

"""Keeps the status of waiting jobs current: at a bounded rate, behind starts, only on news."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from time import monotonic, time

from hpcjob_operator.api.phases import Cause, Phase
from hpcjob_operator.api.status import HoldStatus
from hpcjob_operator.jobs import refusals
from hpcjob_operator.jobs.blueprint import TEMPLATE_ERRORS
from hpcjob_operator.jobs.job import Job
from hpcjob_operator.jobs.transitions import Change, Event
from hpcjob_operator.objects import timestamp
from hpcjob_operator.world import World
from hpcjob_selector.queue.order import Lane
from hpcjob_selector.queue.outlook import Verdict, outlook
from hpcjob_selector.record import hostlist

FIRST_REPORTS_PER_SECOND = 200
REFRESHES_PER_SECOND = 20
SHARE_OF_A_CORE = 0.2
SWEEP_EVERY = 0.5
NUMBERS_MAY_AGE = 15
"""A message whose numbers alone have changed is rewritten no more often than this."""

_NUMBERS = re.compile(r"[0-9][0-9.]*(m|[KMGT]i)?")
_NO_HOLD: dict[str, object] = {"hold": None, "estimated_start_time": None}
_FROM_THE_PLANNER = (
    Cause.RESOURCES,
    Cause.PRIORITY,
    Cause.NEVER_FITS,
    Cause.QUOTA,
    Cause.RESERVATION,
)


class Reporter:
    def __init__(self, world: World, poke: Callable[[Job], None]) -> None:
        self._world, self._poke = world, poke
        self._urgent: dict[Job, None] = {}
        self._stale: dict[Job, None] = {}
        self._ageing: dict[Job, float] = {}
        self._reported_on: dict[Job, object] = {}
        self._written_at: dict[Job, float] = {}
        self._lane_wakes: dict[Lane, int] = {}
        self._holds: dict[Job, tuple[float, bytes]] = {}
        self._news = asyncio.Event()

    def note(self, job: Job) -> None:
        """After the job has been accounted for."""
        entry = self._world.queue.waiting.get(job.booking)
        case = (job.plans, job.plans.tried, entry or job.blocked) if entry or job.blocked else None
        if not case:
            self._forget(job)
        elif self._reported_on.get(job) != case:
            self._reported_on[job] = case
            # After a restart, most statuses are right already.
            known = job.status.observed_generation == job.generation and job not in self._written_at
            can_wait = known and entry and job.status.reason in _FROM_THE_PLANNER
            (self._stale if can_wait else self._urgent)[job] = None
            self._news.set()

    def after_pass(self) -> None:
        """A hold must be stored promptly, since it has to survive a restart."""
        now, holds = time(), {}
        for hold in self._world.queue.holds.values():
            # A start that is overdue moves with the clock, which is no news.
            start = hold.start if hold.start > now else -inf
            holds[self._world.job_of(hold.job)] = start, hold.rows.tobytes()
        changed = [job for job in {*holds, *self._holds} if holds.get(job) != self._holds.get(job)]
        self._holds = holds
        if changed := [job for job in changed if job in self._reported_on]:
            self._urgent = dict.fromkeys(changed) | self._urgent
        self._news.set()

    async def run(self, lull: Callable[[], Awaitable[None]]) -> None:
        swept = -inf
        while True:
            if monotonic() - swept > SWEEP_EVERY and not self._stale:
                swept = monotonic()
                self._sweep()
            table = self._urgent or self._stale
            if not table:
                await self._rest(swept)
                continue
            await lull()
            if job := next(iter(table), None):
                del table[job]
                began, urgent = monotonic(), table is self._urgent
                wrote = self._report(job, urgent)
                rate = FIRST_REPORTS_PER_SECOND if urgent else REFRESHES_PER_SECOND
                thought = (monotonic() - began) * (1 if urgent else 1 / SHARE_OF_A_CORE)
                await asyncio.sleep(max(thought, wrote / rate))

    async def _rest(self, swept: float) -> None:
        unswept = self._ageing or any(
            self._lane_wakes.get(lane) != lane.wakes for lane in self._world.queue.lanes.values()
        )
        self._news.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(swept + SWEEP_EVERY - monotonic() if unswept else None):
                await self._news.wait()

    def _forget(self, job: Job) -> None:
        for table in (self._reported_on, self._written_at, self._urgent, self._stale, self._ageing):
            table.pop(job, None)

    def _sweep(self) -> None:
        """Marks the jobs on whose nodes something has happened."""
        lanes = self._world.queue.lanes.values()
        for lane in lanes:
            if self._lane_wakes.get(lane, 0) != lane.wakes:
                jobs = (self._world.job_of(entry.job) for entry in lane.entries.values())
                self._stale |= dict.fromkeys(jobs)
        self._lane_wakes = {lane: lane.wakes for lane in lanes}
        for job in [job for job, due in self._ageing.items() if due <= monotonic()]:
            del self._ageing[job]
            self._stale[job] = None

    def _report(self, job: Job, urgent: bool) -> bool:
        change, status = self._describe(job), job.status
        if not change or status.phase is not Phase.PENDING:
            return False
        if status.observed_generation == job.generation:
            untried = change.cause is Cause.NEVER_FITS and not job.plans.tried
            if not (change.differs_from(status) or untried):
                return False
            due = self._written_at.get(job, -inf) + NUMBERS_MAY_AGE
            same_words = _NUMBERS.sub("", change.message) == _NUMBERS.sub("", status.message)
            if same_words and not urgent and monotonic() < due:
                self._ageing[job] = due
                return False
        job.report, self._written_at[job] = change, monotonic()
        self._poke(job)
        return True

    def _describe(self, job: Job) -> Change | None:
        queue, now = self._world.queue, time()
        if not (entry := queue.waiting.get(job.booking)):
            return job.blocked and Change(Event.WAITS, *job.blocked, facts=_NO_HOLD)
        try:
            found = outlook(queue, entry.job, now, forecast=False)
        except TEMPLATE_ERRORS as error:
            job.verdict = refusals.malformed(error)
            self._poke(job)
            return None
        if found.verdict is Verdict.NOW:
            self._ageing[job] = monotonic()
            return None
        message, facts = found.message, {**_NO_HOLD, "partition": entry.job.partition}
        if hold := queue.hold_of(entry):
            nodes = hostlist.compress(queue.ledger.inventory.names_in_order(hold.rows))
            facts["hold"] = HoldStatus(
                node_list=nodes, since=datetime.fromtimestamp(hold.since, UTC)
            )
            message += "; it is first in line, and holds nodes"
            if hold.start == inf:
                message += (
                    "; its start is unknown, since not all that is in its way has a time limit"
                )
            else:
                shown = job.status.estimated_start_time
                overdue = shown and hold.start <= now and shown.timestamp() <= now
                facts["estimated_start_time"] = (
                    shown if overdue else timestamp(max(hold.start, now))
                )
        return Change(Event.WAITS, Cause(found.cause), message, facts)

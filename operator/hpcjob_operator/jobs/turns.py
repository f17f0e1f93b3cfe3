"""Gives each job its turns: at most one task at a time, timers, and retries after a failure."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from math import inf
from typing import Any

from hpcjob_operator.jobs.job import Job
from hpcjob_operator.kube.errors import ApiError

log = logging.getLogger(__name__)

FIRST_RETRY = 0.2
LONGEST_RETRY = 30

Spawn = Callable[[Coroutine[Any, Any, None]], object]


class Turns:
    def __init__(self, step: Callable[[Job], Awaitable[bool]], spawn: Spawn) -> None:
        """`step` is repeated for as long as it returns true."""
        self._step, self._spawn = step, spawn
        self.begun = False
        """Until then pokes are dropped: no job may act before all are accounted for."""
        self._at_work: dict[Job, bool] = {}
        """True if the job has been poked since its step began."""
        self._timers: dict[Job, asyncio.TimerHandle] = {}
        self._retry_delays: dict[Job, float] = {}

    def poke(self, job: Job, delay: float = 0) -> None:
        """Has the job looked at, after `delay` at the latest."""
        if not self.begun:
            return
        if delay <= 0:
            if job not in self._at_work:
                self._spawn(self._work(job))
            self._at_work[job] = True
        elif delay < inf:
            loop, timer = asyncio.get_running_loop(), self._timers.get(job)
            if not timer or timer.when() > loop.time() + delay:
                self._cancel_timer(job)
                self._timers[job] = loop.call_later(delay, self._ring, job)

    def retire(self, job: Job) -> bool:
        """False if the job is in the middle of a step."""
        if job in self._at_work:
            return False
        self._cancel_timer(job)
        self._retry_delays.pop(job, None)
        return True

    def _cancel_timer(self, job: Job) -> None:
        if timer := self._timers.pop(job, None):
            timer.cancel()

    def _ring(self, job: Job) -> None:
        del self._timers[job]
        self.poke(job)

    async def _work(self, job: Job) -> None:
        try:
            while self._at_work[job]:
                self._at_work[job] = False
                if await self._step(job):
                    self._at_work[job] = True
            self._retry_delays.pop(job, None)
        except Exception as error:
            # Whatever is wrong with this job, the others go on.
            about = {"job": f"{job.namespace}/{job.name}", "error": error}
            log.warning("step failed", extra=about, exc_info=not isinstance(error, ApiError))
            self.poke(job, delay := self._retry_delays.get(job, FIRST_RETRY))
            self._retry_delays[job] = min(2 * delay, LONGEST_RETRY)
        finally:
            del self._at_work[job]

"""When and where a job will fit, if every running job uses its whole time limit."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from math import inf
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from hpcjob_selector.arrays import Bools, Floats, Ints
from hpcjob_selector.bisection import first_true
from hpcjob_selector.ledger import Ledger
from hpcjob_selector.queue.barriers import Barrier, open_at
from hpcjob_selector.queue.model import Running
from hpcjob_selector.room import Columns, Room
from hpcjob_selector.selection.eligibility import outranking
from hpcjob_selector.selection.pipeline import Selector

TIMES_TRIED_AROUND_BARRIERS = 16
IDLE = -inf


class Slot(NamedTuple):
    start: float
    """Infinite if it depends on a job that has no time limit."""
    rows: Ints


def busy_until(ledger: Ledger, running: Mapping[str, Running]) -> Floats:
    """By row, when the last job on the node ends."""
    until = np.full(ledger.inventory.size, IDLE)
    if running:
        rows = [ledger.bookings[key].rows for key in running]
        ends = np.repeat([run.ends for run in running.values()], list(map(len, rows)))
        np.maximum.at(until, np.concatenate(rows), ends)
    return until


class Forecast:
    """For one job. It is valid only until the ledger changes."""

    def __init__(
        self, selector: Selector, running: Mapping[str, Running], until: Floats, now: float
    ) -> None:
        self._selector, self._ledger = selector, selector.ledger
        self._running, self._until, self._now = running, until, now
        self._room: Room | None = None
        self._gone = 0

    def earliest(self, barriers: list[Barrier], liked: Bools | None = None) -> Slot | None:
        """None if the job does not fit even once all other jobs have left."""
        times = self._times(barriers)
        slots: dict[int, Slot | None] = {}

        def fits(at: int) -> bool:
            slots[at] = self.at(times[at], [], liked)
            return slots[at] is not None

        first = first_true(len(times), fits)
        if first is None or not barriers:
            return None if first is None else slots[first]
        # With barriers a later time can be worse, so there is no bisecting.
        ends = {barrier.until for barrier in barriers if barrier.until >= times[first]}
        tried = sorted({*times[first : first + TIMES_TRIED_AROUND_BARRIERS], *ends, *times[-2:]})
        return next(filter(None, (self.at(time, barriers, liked) for time in tried)), None)

    def at(self, time: float, barriers: list[Barrier], liked: Bools | None = None) -> Slot | None:
        """Some nodes that fit then, those `liked` first."""
        room, allowed = self.room_at(time), open_at(barriers, time)
        rows = self._selector.fit(room, liked) if time == inf and liked is not None else None
        if rows is None:
            rows = self._selector.fit(room, allowed, self._bias(time, barriers, liked))
        return None if rows is None else Slot(time, np.sort(rows))

    def _bias(self, time: float, barriers: list[Barrier], liked: Bools | None) -> Ints | None:
        kept = None if liked is None else liked.astype(np.int64)
        idle = (self._ledger.room.tenants == 0).astype(np.int64)
        if time <= self._now:
            # It waits only for pods to exit, and some never do.
            return outranking(idle, kept)
        if time < inf:
            # Busy nodes first, which leaves the idle ones to other jobs.
            return outranking(kept, (self._until > self._now).astype(np.int64))
        # Nobody knows when, so count on as little as possible.
        certainty = idle + (self._until < inf)
        for barrier in barriers:
            certainty[barrier.nodes] = -1
        return outranking(kept, certainty)

    def room_at(self, time: float) -> Room:
        room = self._after_partial_releases(time)
        busy = self._until > time
        free = Columns(len(busy))
        for resource, vacated in self._ledger.without_jobs.items():
            free[resource] = np.where(busy, room.free[resource], vacated)
        return replace(room, free=free, tenants=room.tenants * busy, owners=room.owners * busy)

    def _times(self, barriers: list[Barrier]) -> list[float]:
        groups = self._selector.request.groups
        earliest = self._now
        if whole := sum(group.least_nodes for group in groups if group.exclusive):
            ends = self._until[self._ledger.inventory.topology(self._selector.partition).rows]
            if len(ends) >= whole:
                earliest = max(earliest, np.partition(ends, whole - 1)[whole - 1].item())
        times = {inf, *(run.ends for run in self._running.values()), *(b.until for b in barriers)}
        return [earliest, *sorted(time for time in times if time > earliest)]

    @cached_property
    def _partial(self) -> list[tuple[float, str]]:
        """The gangs whose end can matter before their nodes are empty, or that hold ports."""
        request = self._selector.request
        shares = not all(group.exclusive for group in request.groups)
        uses_ports = request.ports or any(group.host_ports for group in request.groups)
        if not (shares or uses_ports):
            return []
        bookings = self._ledger.bookings
        ending = (
            (run.ends, key)
            for key, run in self._running.items()
            if uses_ports or bookings[key].placement.shared_cores
        )
        return [*((IDLE, key) for key in self._ledger.leaving()), *sorted(ending)]

    def _after_partial_releases(self, time: float) -> Room:
        """Moves one copy of the room back and forth in time, as the search probes."""
        if not (ending := self._partial):
            return self._ledger.room
        room = self._room = self._room or self._ledger.room.copy()
        gone = bisect_right(ending, time, key=itemgetter(0))
        between = [key for _, key in ending[min(gone, self._gone) : max(gone, self._gone)]]
        self._ledger.charge_gangs(room, between, -1 if gone > self._gone else 1)
        self._gone = gone
        return room

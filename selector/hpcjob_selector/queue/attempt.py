"""One job's case at one moment: may it start, and if not, when? Nothing here changes the queue."""

from dataclasses import replace
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from hpcjob_selector.arrays import Bools, Ints
from hpcjob_selector.bisection import last_true
from hpcjob_selector.placement import Placement
from hpcjob_selector.queue.barriers import Barrier, open_at
from hpcjob_selector.queue.forecast import Slot
from hpcjob_selector.queue.holds import Hold
from hpcjob_selector.queue.model import Denial, Running
from hpcjob_selector.queue.order import Entry
from hpcjob_selector.queue.preemption import Preemption
from hpcjob_selector.queue.state import Queue
from hpcjob_selector.selection.pipeline import Selector


class Opening(NamedTuple):
    """A way to start now."""

    placement: Placement
    moved: list[tuple[Hold, Ints]]
    """Holds that must first move to other nodes, which are free no later."""


class Attempt:
    def __init__(self, queue: Queue, entry: Entry, ahead: list[Hold], now: float) -> None:
        """`ahead` are the holds that the job must honour."""
        self._queue, self._entry, self.ahead, self._now = queue, entry, ahead, now
        self._job = entry.job
        self._policy = queue.policies[entry.job.partition]
        self._size = queue.ledger.inventory.size

    @cached_property
    def windows(self) -> list[Barrier]:
        return self._queue.calendar.barriers(self._job, self._now)

    @cached_property
    def _holds(self) -> list[Barrier]:
        barriers = [hold.barrier(self._job, self._now, self._size) for hold in self.ahead]
        # Nobody's hold keeps a job out of its own reservation.
        if (own := self._queue.calendar.own_nodes(self._job, self._now)) is not None:
            barriers = [barrier._replace(nodes=barrier.nodes & ~own) for barrier in barriers]
        return barriers

    @property
    def barriers(self) -> list[Barrier]:
        return [*self.windows, *self._holds]

    def opening(self) -> Opening | Denial | None:
        """A range shrinks to what the quotas allow."""
        found = self._open(self._entry.selector)
        denial = found and self._queue.tenancy.denial(self._job, self._policy, found.placement)
        request = self._entry.selector.request
        if not found or not denial or not any(group.is_range for group in request.groups):
            return denial or found
        results: dict[int, Opening | Denial | None] = {}

        def allowed(nodes: int) -> bool:
            capped = replace(request, groups=tuple(group.capped(nodes) for group in request.groups))
            smaller = self._open(self._queue.selector_of(capped, self._policy.partition))
            denial = smaller and self._queue.tenancy.denial(
                self._job, self._policy, smaller.placement
            )
            results[nodes] = denial or smaller
            return not denial

        most = last_true(0, len(found.placement.nodes) - 1, allowed)
        return results[most or 0] or denial

    def _open(self, selector: Selector) -> Opening | None:
        now = self._now
        bias, slack = self._queue.calendar.leanings(self._job, now)
        closed = [
            pair for pair in zip(self.ahead, self._holds, strict=True) if pair[1].closed_at(now)
        ]
        if closed and all(now < hold.start < inf for hold, _ in closed):
            placement = selector.place(None, open_at(self.windows, now), bias, slack)
            if not placement:
                return None
            if (moved := self._step_aside(closed, placement)) is not None:
                return Opening(placement, moved)
        placement = selector.place(None, open_at(self.barriers, now), bias, slack)
        return Opening(placement, []) if placement else None

    def _step_aside(
        self, closed: list[tuple[Hold, Barrier]], placement: Placement
    ) -> list[tuple[Hold, Ints]] | None:
        """Other nodes for each hold that the placement touches, or None if one has none."""
        queue = self._queue
        taken = np.zeros(self._size, bool)
        taken[queue.ledger.inventory.rows_of(placement.nodes)] = True
        touched = [hold for hold, barrier in closed if (barrier.nodes & taken).any()]
        moved = []
        for hold in touched:
            barriers = queue.calendar.barriers(hold.job, self._now)
            for other in queue.holds.values():
                if other is not hold:
                    barriers.append(Barrier(other.nodes(self._size), -inf, inf))
            barriers.append(Barrier(taken, -inf, inf))
            forecast = queue.forecast(queue.waiting[hold.job.key], self._now)
            slot = forecast.at(hold.start, barriers, hold.nodes(self._size))
            if not slot:
                return None
            taken[slot.rows] = True
            moved.append((hold, slot.rows))
        return moved

    def slot(self) -> Slot | None:
        """When and where the job will start at the latest. A head never gets a later one."""
        forecast = self._queue.forecast(self._entry, self._now)
        hold = self._queue.hold_of(self._entry)
        held = hold.nodes(self._size) if hold else None
        slot = forecast.earliest(self.barriers, held)
        if hold and slot and slot.start > max(hold.start, self._now):
            return forecast.at(max(hold.start, self._now), self.barriers, held) or slot
        return slot

    def slot_past_strangers(self) -> Slot | None:
        """Where the job would go if the pods that are not ours left too."""
        ledger = self._queue.ledger
        room = replace(ledger.ideal_room(), ideal=False)
        rows = self._entry.selector.fit(
            room, None, (self._queue.until <= self._now).astype(np.int64)
        )
        return None if rows is None else Slot(inf, rows)

    def placement_in(self, slot: Slot) -> Placement | None:
        allowed: Bools = np.zeros(self._size, bool)
        allowed[slot.rows] = True
        room = self._queue.forecast(self._entry, self._now).room_at(slot.start)
        least = self._queue.selector_of(self._entry.selector.least, self._policy.partition)
        return least.place(room, allowed)

    def denial_in(self, slot: Slot) -> Denial | None:
        tenancy = self._queue.tenancy
        placement = tenancy.restricts(self._job, self._policy) and self.placement_in(slot)
        return tenancy.denial(self._job, self._policy, placement) if placement else None

    def victims(self) -> list[Running]:
        """Only partitions that allow preemption lose jobs to it, or gain by it."""
        queue, job = self._queue, self._job
        if not (self._policy.preemption and job.preempts):
            return []
        candidates = [
            run
            for run in queue.running.values()
            if run.job.priority < job.priority
            and not run.evicted
            and run.ends > self._now
            and (policy := queue.policies.get(run.job.partition))
            and policy.preemption
        ]
        if not candidates:
            return []
        room = queue.ledger.room.copy()
        overdue = (key for key, run in queue.running.items() if run.ends <= self._now)
        queue.ledger.charge_gangs(room, [*queue.ledger.leaving(), *overdue], -1)
        allowed = open_at(self.barriers, self._now)
        return Preemption(self._entry.selector, room, allowed, candidates).victims()

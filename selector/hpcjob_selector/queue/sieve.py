"""Rules out most of a long queue by counting, which costs far less than selecting nodes."""

from dataclasses import replace
from math import inf

import numpy as np

from hpcjob_selector.amounts import Amounts
from hpcjob_selector.arrays import Bools
from hpcjob_selector.queue.holds import Hold
from hpcjob_selector.queue.order import Entry, Lane
from hpcjob_selector.queue.state import Queue
from hpcjob_selector.request import MAX_PODS, Group
from hpcjob_selector.selection.eligibility import READY, slots


class Sieve:
    """Valid until a job starts or a hold changes."""

    def __init__(self, queue: Queue, now: float) -> None:
        self._queue, self._now = queue, now
        self._idle: dict[tuple[Lane, tuple[int, ...]], int] = {}

    def might_fit(self, lane: Lane, entry: Entry, blocking: list[Hold]) -> bool:
        if entry.job.reservation:
            return True
        if entry.whole_nodes and entry.whole_nodes > self._idle_nodes(lane, blocking):
            return False
        return self._has_room(lane, entry, vacated=False)

    def might_fit_once_jobs_end(self, lane: Lane, entry: Entry) -> bool:
        return self._has_room(lane, entry, vacated=True)

    def _has_room(self, lane: Lane, entry: Entry, vacated: bool) -> bool:
        return all(
            group.least_pods <= self._pod_slots(lane, group.requests, vacated)
            for group in entry.job.request.groups
        )

    def _nodes(self, lane: Lane) -> Bools:
        return lane.nodes(self._queue.ledger.inventory, self._queue.policies[lane.key.partition])

    def _idle_nodes(self, lane: Lane, blocking: list[Hold]) -> int:
        """At least as many whole nodes as a job could get past these holds."""
        key = lane, tuple(map(id, blocking))
        if key not in self._idle:
            idle = self._nodes(lane) & (self._queue.ledger.room.tenants == 0)
            kept = max((self._kept_by(hold, idle) for hold in blocking), default=0)
            self._idle[key] = int(np.count_nonzero(idle)) - kept
        return self._idle[key]

    def _kept_by(self, hold: Hold, idle: Bools) -> int:
        """At most as many of the idle nodes as the head cannot do without."""
        queue, held = self._queue, int(np.count_nonzero(idle[hold.rows]))
        if not self._now < hold.start < inf:
            return held
        if any(g.pods or g.total_cpu or not g.exclusive for g in hold.job.request.groups):
            return 0  # It may do with fewer nodes, or with parts of busy ones.
        trades = (queue.until <= hold.start) & ~idle & queue.ledger.inventory.mask(READY)
        trades[hold.rows] = False
        elsewhere = int(np.count_nonzero(trades))
        return max(held - elsewhere, 0)

    def _pod_slots(self, lane: Lane, requests: Amounts, vacated: bool) -> int:
        """At least as many pods of this size as there is room for, now or with no job running."""
        if (requests, vacated) not in lane.pod_slots:
            ledger, nodes = self._queue.ledger, self._nodes(lane)
            room = replace(ledger.room, free=ledger.without_jobs) if vacated else ledger.room
            any_number = Group(requests=requests, pods=MAX_PODS)
            count = slots(any_number, room, nodes if vacated else nodes & (room.owners == 0)).sum()
            lane.pod_slots[requests, vacated] = int(count)
        return lane.pod_slots[requests, vacated]

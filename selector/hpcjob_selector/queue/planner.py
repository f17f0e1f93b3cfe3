"""The planner: goes through the waiting jobs in order, and starts, holds for or skips each.

It is told the time and never waits. A pass does a bounded amount of work; `next_pass` says when
another is due, and any change to the queue or the ledger may bring that forward.
"""

from heapq import heapify, heappop, heappush
from math import inf

import numpy as np

from hpcjob_selector.queue.attempt import Attempt, Opening
from hpcjob_selector.queue.forecast import Slot
from hpcjob_selector.queue.holds import STRANGER_GRACE, Hold
from hpcjob_selector.queue.model import Decision, Denial, Evict, Reject, Running, Start
from hpcjob_selector.queue.order import Entry, Lane, Rank
from hpcjob_selector.queue.sieve import Sieve
from hpcjob_selector.queue.state import Queue

STARTS_PER_PASS = 8
SELECTIONS_PER_LANE = 16
LOOKS_PER_LANE = 500


class Planner:
    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self._last_pass = -inf
        self._windows_seen = queue.calendar

    def next_pass(self) -> float:
        queue = self.queue
        if queue.awake or queue.ledger.freed or self._windows_seen is not queue.calendar:
            return -inf
        gaps = (
            run.vacate_by - run.job.grace
            for run in (queue.in_gaps.values() if queue.holds else ())
            if self._last_pass < run.vacate_by - run.job.grace < run.ends
        )
        return min(queue.calendar.next_change(self._last_pass), *queue.alarms.values(), *gaps, inf)

    def plan(self, now: float) -> list[Decision]:
        queue = self.queue
        current = _Pass(queue, now)
        new_windows = self._windows_seen is not queue.calendar
        if new_windows or queue.calendar.next_change(self._last_pass) <= now:
            current.clear_open_windows()
            queue.wake(queue.lanes.values())
        self._last_pass, self._windows_seen = now, queue.calendar
        for key in [key for key, due in queue.alarms.items() if due <= now]:
            del queue.alarms[key]
            entry = queue.waiting[key]
            entry.selector = queue.selector_for(entry.job, now)
            queue.revisit(entry, now)
        if freed := queue.ledger.freed:
            if queue.lanes:
                queue.wake_on(np.fromiter(freed, np.int64, len(freed)))
            freed.clear()
        current.close_gaps()
        current.run()
        return current.decisions


def holds_ahead(ranks: list[tuple[Rank, Hold]], entry: Entry, rank: Rank) -> list[Hold]:
    return [hold for theirs, hold in ranks if theirs < rank and hold.job is not entry.job]


def ranked_holds(queue: Queue, now: float) -> list[tuple[Rank, Hold]]:
    return [(queue.rank(queue.waiting[hold.job.key], now), hold) for hold in queue.holds.values()]


def held_back_by(queue: Queue, entry: Entry, rank: Rank, now: float) -> tuple[Entry, Denial] | None:
    """An earlier job of the same namespace that waits on a quota, if there is one."""
    for scope in (None, entry.job.partition):
        first = queue.denied.get((entry.job.namespace, scope))
        if (
            first
            and queue.rank(first[0], now)._replace(share=rank.share) < rank
            and first[0] is not entry
        ):
            return first
    return None


class _Pass:
    def __init__(self, queue: Queue, now: float) -> None:
        self.queue, self.now = queue, now
        self.decisions: list[Decision] = []
        self._starts = 0
        self._work: dict[Lane, float] = {}
        """The part of its budget that each lane has used since its last start."""
        self._clear_caches()

    def _clear_caches(self) -> None:
        """Drops what was worked out before the last start or change of a hold."""
        self._holds: list[tuple[Rank, Hold]] | None = None
        self._shares: dict[Lane, float] = {}
        self._sieve = Sieve(self.queue, self.now)

    def clear_open_windows(self) -> None:
        queue = self.queue
        for key, run in queue.running.items():
            for window in queue.calendar.against(run.job, self.now):
                rows = queue.ledger.bookings[key].rows
                if window.start <= self.now and queue.calendar.nodes(window)[rows].any():
                    self._evict(run, f"reservation {window.name} has begun on its nodes")

    def close_gaps(self) -> None:
        """Evicts a job that filled a gap and has since been given more time than the gap has."""
        queue = self.queue
        for key, run in queue.in_gaps.items() if queue.holds else ():
            if run.vacate_by - run.job.grace <= self.now < run.ends:
                for hold in queue.holds.values():
                    in_the_way = np.isin(hold.rows, queue.ledger.bookings[key].rows).any()
                    if in_the_way and hold.job.priority >= run.job.priority:
                        self._evict(run, f"it outlasted the gap before job {hold.job.id}")

    def run(self) -> None:
        queue = self.queue
        heap: list[tuple[Rank, int, Lane, Entry]] = []
        wakes = -1
        while self._starts < STARTS_PER_PASS:
            if wakes != queue.wakes:
                wakes = queue.wakes
                heap = list(filter(None, map(self._next_of, list(queue.awake))))
                heapify(heap)
            if not heap:
                break
            rank, _, lane, entry = heappop(heap)
            lane.advance()
            self._work[lane] = self._work.get(lane, 0) + 1 / LOOKS_PER_LANE
            try:
                self._consider(lane, entry, rank)
            except (ArithmeticError, TypeError, ValueError) as error:
                queue.withdraw(entry.job.key)
                self.decisions.append(Reject(entry.job, error))
                self._clear_caches()
            if wakes == queue.wakes and (following := self._next_of(lane)):
                heappush(heap, following)

    def _next_of(self, lane: Lane) -> tuple[Rank, int, Lane, Entry] | None:
        queue = self.queue
        first = lane.peek(queue.policies[lane.key.partition], self.now) if lane.entries else None
        if not first:
            del queue.awake[lane]
            return None
        if self._work.get(lane, 0) >= 1:
            return None  # A long lane makes way for the others, and goes on in the next pass.
        if lane not in self._shares:
            self._shares[lane] = queue.share(*lane.key[:2])
        entry = first[1]
        rank = entry.rank(queue.policies[lane.key.partition], self.now, self._shares[lane])
        return rank, id(lane), lane, entry

    def _consider(self, lane: Lane, entry: Entry, rank: Rank) -> None:
        queue, now = self.queue, self.now
        if queue.denied and held_back_by(queue, entry, rank, now):
            queue.drop_hold(entry)
            return
        if self._holds is None:
            self._holds = ranked_holds(queue, now)
        ahead = holds_ahead(self._holds, entry, rank)
        blocking = [hold for hold in ahead if hold.delayed_by(entry.job, now)]
        might_fit = self._sieve.might_fit(lane, entry, blocking)
        head = queue.holds.get(entry.job.partition)
        leads = not any(hold is head for hold in ahead)
        if not (might_fit or leads):
            return
        attempt = Attempt(queue, entry, ahead, now)
        closed = tuple(barrier.closed_at(now) for barrier in attempt.windows)
        shape = entry.selector, entry.job.reservation, closed, *(h.job.key for h in blocking)
        found = None
        if might_fit and shape not in lane.refused:
            self._work[lane] += 1 / SELECTIONS_PER_LANE
            if not (found := attempt.opening()):
                lane.refused.add(shape)
        if isinstance(found, Opening):
            self._work[lane] = 0
            self._start(entry, attempt, found)
        elif found:
            self._deny(entry, found)
        elif leads:
            self._lead(lane, entry, attempt)

    def _start(self, entry: Entry, attempt: Attempt, opening: Opening) -> None:
        queue, job, placement = self.queue, entry.job, opening.placement
        for hold, rows in opening.moved:
            hold.rows = rows
        rows = queue.ledger.inventory.rows_of(placement.nodes)
        gap_closes = min(
            (
                hold.start
                for hold in attempt.ahead
                if not hold.delayed_by(job, self.now) and hold.nodes(len(queue.until))[rows].any()
            ),
            default=inf,
        )
        queue.run(job, placement, self.now + job.time_limit, gap_closes)
        if placement.ports:
            queue.ledger.room.ports.cursor = placement.ports[-1]
        for hold in queue.holds.values():
            overtaken = not any(hold is other for other in attempt.ahead) or job.reservation
            if overtaken and hold.nodes(len(queue.until))[rows].any():
                queue.revisit(queue.waiting[hold.job.key], self.now)
        self.decisions.append(Start(job, placement, gap_closes))
        self._starts += 1
        self._clear_caches()

    def _deny(self, entry: Entry, denial: Denial) -> None:
        if self.queue.hold_of(entry):
            self.queue.drop_hold(entry)
            self._clear_caches()
        if not denial.never:
            self.queue.denied[entry.job.namespace, denial.partition] = entry, denial

    def _lead(self, lane: Lane, entry: Entry, attempt: Attempt) -> None:
        """Makes the job its partition's head, unless waiting could do it no good."""
        queue = self.queue
        hopeful = not entry.selector.known_never_to_fit()
        hopeful = hopeful and self._sieve.might_fit_once_jobs_end(lane, entry)
        self._work[lane] += hopeful / SELECTIONS_PER_LANE / 4
        slot = attempt.slot() if hopeful else None
        if slot:
            entry.stuck_since = inf
            if denial := attempt.denial_in(slot):
                self._deny(entry, denial)
                return
        if hopeful and (not slot or slot.start > self.now) and (victims := attempt.victims()):
            for victim in victims:
                self._evict(victim, f"job {entry.job.id}, of higher priority, needs its nodes")
            slot = attempt.slot()
        old = queue.holds.get(entry.job.partition)
        slot = slot or self._slot_while_stuck(lane, entry, attempt)
        entry.cannot_lead = not slot
        if slot:
            queue.set_hold(entry, slot, queue.next_seniority(self.now))
            if old and (old.start != slot.start or not np.array_equal(old.rows, slot.rows)):
                queue.wake_others_on(old.rows, entry)
        else:
            queue.drop_hold(entry)
        if slot or old:
            self._clear_caches()

    def _slot_while_stuck(self, lane: Lane, entry: Entry, attempt: Attempt) -> Slot | None:
        hold = self.queue.hold_of(entry)
        # Were the grace to begin anew for each head, a long queue could hold nodes for days.
        entry.stuck_since = min(entry.stuck_since, self.now if hold else entry.job.submitted)
        if self.now >= (gives_up := entry.stuck_since + STRANGER_GRACE):
            return None
        self._work[lane] += (not entry.selector.known_never_to_fit()) / SELECTIONS_PER_LANE
        if entry.selector.never_fits():
            return None
        slot = Slot(inf, hold.rows) if hold else attempt.slot_past_strangers()
        if slot:
            alarm = self.queue.alarms.get(entry.job.key, inf)
            self.queue.alarms[entry.job.key] = min(alarm, gives_up)
        return slot

    def _evict(self, run: Running, message: str) -> None:
        if not run.evicted:
            self.queue.mark_evicted(run, self.now)
            self.decisions.append(Evict(run.job, message))

"""Who waits, who runs and who holds what. The planner decides; this keeps the books straight."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf
from weakref import WeakValueDictionary

import numpy as np

from hpcjob_selector.amounts import Amounts
from hpcjob_selector.arrays import Floats, Ints
from hpcjob_selector.ledger import Ledger
from hpcjob_selector.placement import Placement
from hpcjob_selector.queue.barriers import Calendar
from hpcjob_selector.queue.forecast import Forecast, Slot, busy_until
from hpcjob_selector.queue.holds import Hold
from hpcjob_selector.queue.limits import Tenancy
from hpcjob_selector.queue.model import Denial, Job, Policy, Quota, Running, Window
from hpcjob_selector.queue.order import Entry, Lane, LaneKey, Rank
from hpcjob_selector.request import Partition, Request
from hpcjob_selector.selection.pipeline import Selector


class Queue:
    """Invariants: a job waits or runs, never both; a running job is booked in the ledger; a hold
    belongs to a waiting job; and whatever could let a job start wakes that job's lane."""

    def __init__(self, ledger: Ledger, policies: Iterable[Policy] = (Policy(),)) -> None:
        self.ledger = ledger
        self.policies = {policy.partition.name: policy for policy in policies}
        self.calendar = Calendar(ledger.inventory)
        self.tenancy = Tenancy()
        self.waiting: dict[str, Entry] = {}
        self.running: dict[str, Running] = {}
        self.in_gaps: dict[str, Running] = {}
        """Those of `running` that are on a head's nodes, until its start."""
        self.holds: dict[str, Hold] = {}
        """By partition."""
        self.denied: dict[tuple[str, str | None], tuple[Entry, Denial]] = {}
        """By namespace and partition (None for all): the first job that waits on a quota."""
        self.lanes: dict[LaneKey, Lane] = {}
        self.awake: dict[Lane, None] = {}
        self.wakes = 0
        self.alarms: dict[str, float] = {}
        """By waiting job: when its case changes through time alone."""
        self._selectors: WeakValueDictionary[tuple[Request, Partition], Selector] = (
            WeakValueDictionary()
        )
        self._until: Floats | None = None
        self._capacities: dict[str, tuple[int, Amounts]] = {}

    def configure(self, policies: Iterable[Policy], windows: Iterable[Window], now: float) -> None:
        """Waiting jobs whose partition is gone are withdrawn."""
        by_name = {policy.partition.name: policy for policy in policies}
        for key in [key for key, e in self.waiting.items() if e.job.partition not in by_name]:
            self.withdraw(key)
        kept = {name for name, old in self.policies.items() if by_name.get(name) == old}
        self.policies, self.calendar = by_name, Calendar(self.ledger.inventory, windows)
        self._capacities.clear()
        for entry in self.waiting.values():
            if entry.job.partition not in kept:
                entry.selector = self.selector_for(entry.job, now)
        self.denied.clear()
        self.wake(self.lanes.values())

    def set_quota(self, namespace: str, quota: Quota | None) -> None:
        """To be called again whenever the quota's answers may have changed."""
        if quota:
            self.tenancy.quotas[namespace] = quota
        else:
            self.tenancy.quotas.pop(namespace, None)
        self._wake_namespace(namespace)

    def submit(self, job: Job, now: float) -> None:
        """Adds the job, or replaces the one with its key, which passes on its hold."""
        old = self.waiting.get(job.key)
        if old and old.job == job:
            return
        hold = self.hold_of(old) if old else None
        self.withdraw(job.key)
        entry = self.waiting[job.key] = self.entry_for(job, now)
        key = LaneKey.of(job)
        lane = self.lanes[key] = self.lanes.get(key) or Lane(key)
        lane.entries[job.key] = entry
        if now < (patience_ends := job.submitted + job.leaf_wait) < inf:
            self.alarms[job.key] = patience_ends
        if hold and hold.job.partition == job.partition:
            self.set_hold(entry, Slot(hold.start, hold.rows), hold.since)
        self.revisit(entry, now)

    def restore_hold(self, key: str, nodes: Sequence[str], since: float) -> None:
        """For a job that was a head before a restart. Of rival claims, the latest is true."""
        entry, inventory = self.waiting[key], self.ledger.inventory
        rival = self.holds.get(entry.job.partition)
        if not rival or rival.since < since:
            rows = inventory.rows_of(filter(inventory.row_of.__contains__, nodes))
            self.set_hold(entry, Slot(inf, rows), since)
            self._wake_partition(entry.job.partition)

    def withdraw(self, key: str) -> None:
        if not (entry := self.waiting.pop(key, None)):
            return
        lane = self.lanes[LaneKey.of(entry.job)]
        del lane.entries[key]
        if not lane.entries:
            del self.lanes[lane.key]
        self.alarms.pop(key, None)
        self.drop_hold(entry)
        if any(first is entry for first, _ in self.denied.values()):
            self._wake_namespace(entry.job.namespace)

    def run(self, job: Job, placement: Placement, ends: float, vacate_by: float = inf) -> None:
        """Books the job, or brings its booking and its end up to date."""
        self.withdraw(job.key)
        old = self.running.get(job.key)
        if old and self.ledger.bookings[job.key].placement is placement:
            if old.ends != ends and not old.evicted:
                old.ends, self._until = ends, None
                self._revisit_heads_on(self.ledger.bookings[job.key].rows)
            return
        self.finish(job.key)
        self.ledger.book(job.key, placement)
        run = self.running[job.key] = Running(job, placement.held(), ends, vacate_by)
        if vacate_by < inf:
            self.in_gaps[job.key] = run
        self.tenancy.count(run, 1)
        rows = self.ledger.bookings[job.key].rows
        if self._until is not None and len(self._until) == self.ledger.inventory.size:
            self._until[rows] = np.maximum(self._until[rows], ends)

    def finish(self, key: str) -> None:
        if run := self.running.pop(key, None):
            self.in_gaps.pop(key, None)
            self.ledger.release(key)
            self.tenancy.count(run, -1)
            self._until = None
            if self.denied:
                self._wake_namespace(run.job.namespace)

    def mark_evicted(self, run: Running, now: float) -> None:
        run.evicted, run.ends, self._until = True, now, None

    def entry_for(self, job: Job, now: float) -> Entry:
        whole = sum(group.least_nodes for group in job.request.groups if group.exclusive)
        return Entry(job, self.selector_for(job, now), whole)

    def selector_for(self, job: Job, now: float) -> Selector:
        """Jobs of one shape share it, and with it what is known about the shape."""
        request = job.request
        if now >= job.submitted + job.leaf_wait:
            request = replace(request, max_leaves=None)
        return self.selector_of(request, self.policies[job.partition].partition)

    def selector_of(self, request: Request, partition: Partition) -> Selector:
        return self._selectors.setdefault(
            (request, partition), Selector(self.ledger, request, partition)
        )

    @property
    def until(self) -> Floats:
        if self._until is None or len(self._until) != self.ledger.inventory.size:
            self._until = busy_until(self.ledger, self.running)
        return self._until

    def forecast(self, entry: Entry, now: float) -> Forecast:
        return Forecast(entry.selector, self.running, self.until, now)

    def share(self, partition: str, namespace: str) -> float:
        return self.tenancy.share(partition, namespace, self.capacity(partition))

    def capacity(self, partition: str) -> Amounts:
        known_at, capacity = self._capacities.get(partition, (-1, Amounts()))
        if known_at != self.ledger.node_changes:
            inventory = self.ledger.inventory
            rows = inventory.topology(self.policies[partition].partition).rows
            sums = {name: int(column[rows].sum()) for name, column in inventory.allocatable.items()}
            self._capacities[partition] = self.ledger.node_changes, (capacity := Amounts(sums))
        return capacity

    def rank(self, entry: Entry, now: float) -> Rank:
        job = entry.job
        return entry.rank(
            self.policies[job.partition], now, self.share(job.partition, job.namespace)
        )

    def in_order(self, now: float) -> list[Entry]:
        ranked = []
        for lane in self.lanes.values():
            policy, share = self.policies[lane.key.partition], self.share(*lane.key[:2])
            ranked += [(entry.rank(policy, now, share), entry) for entry in lane.entries.values()]
        return [entry for _, entry in sorted(ranked, key=lambda item: item[0])]

    def hold_of(self, entry: Entry) -> Hold | None:
        hold = self.holds.get(entry.job.partition)
        return hold if hold and hold.job is entry.job else None

    def set_hold(self, entry: Entry, slot: Slot, since: float) -> None:
        """Makes the job its partition's head, in place of any other."""
        old = self.holds.get(entry.job.partition)
        if old and old.job is not entry.job:
            self.waiting[old.job.key].head_since = inf
        entry.head_since = min(entry.head_since, since)
        self.holds[entry.job.partition] = Hold(entry.job, slot.rows, slot.start, entry.head_since)

    def next_seniority(self, now: float) -> float:
        """Holds made at one instant must still be in an order, and keep it."""
        return max([now, *(hold.since + 0.001 for hold in self.holds.values())])

    def drop_hold(self, entry: Entry) -> None:
        if hold := self.hold_of(entry):
            del self.holds[entry.job.partition]
            entry.head_since = inf
            self._wake_partition(entry.job.partition)
            self.wake_on(hold.rows)

    def revisit(self, entry: Entry, now: float) -> None:
        lane = self.lanes[LaneKey.of(entry.job)]
        lane.revisit(entry, self.policies[entry.job.partition], now)
        self.awake[lane] = None
        self.wakes += 1

    def wake(self, lanes: Iterable[Lane]) -> None:
        for lane in lanes:
            lane.wake()
            self.awake[lane] = None
            self.wakes += 1

    def wake_on(self, rows: Ints) -> None:
        self.wake(self._lanes_on(rows, self.lanes.values()))

    def wake_others_on(self, rows: Ints, head: Entry) -> None:
        """After a head's hold has changed. Its own lane is awake already if that matters."""
        own = self.lanes[LaneKey.of(head.job)]
        asleep = [
            lane for lane in self.lanes.values() if lane is not own and lane not in self.awake
        ]
        self.wake(self._lanes_on(rows, asleep))

    def _lanes_on(self, rows: Ints, lanes: Iterable[Lane]) -> Iterator[Lane]:
        touched: dict[tuple[str, object], bool] = {}
        for lane in lanes:
            kind = lane.key.partition, lane.key.rules
            if kind not in touched:
                nodes = lane.nodes(self.ledger.inventory, self.policies[lane.key.partition])
                touched[kind] = bool(nodes[rows].any())
            if touched[kind]:
                yield lane

    def _revisit_heads_on(self, rows: Ints) -> None:
        for partition, hold in self.holds.items():
            if hold.nodes(self.ledger.inventory.size)[rows].any():
                self._wake_partition(partition)

    def _wake_partition(self, partition: str) -> None:
        """For the choice of its head."""
        lanes = (lane for lane in self.lanes.values() if lane.key.partition == partition)
        self.wake(filter(Lane.might_lead, lanes))

    def _wake_namespace(self, namespace: str) -> None:
        self.denied = {key: first for key, first in self.denied.items() if key[0] != namespace}
        self.wake(lane for lane in self.lanes.values() if lane.key.namespace == namespace)

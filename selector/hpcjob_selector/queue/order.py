"""The order of waiting jobs, and which of them are worth another look.

Jobs of one partition and namespace that can use the same nodes share a lane. A lane sleeps once
all of its jobs have been refused, and wakes when something happens on its nodes.
"""

from bisect import insort
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

import numpy as np

from hpcjob_selector.amounts import Amounts
from hpcjob_selector.arrays import Bools
from hpcjob_selector.inventory import Inventory
from hpcjob_selector.node import Rule
from hpcjob_selector.queue.model import HOUR, Job, Order, Policy
from hpcjob_selector.selection.pipeline import Selector

FIRM_AFTER = 4 * HOUR
"""Under `Slowdown`, a head that has waited less than this can be overtaken."""
LONGEST_COUNTED = 24 * HOUR
"""Longer limits, and none, count as this: leaving a limit out never moves a job forward."""


class Rank(NamedTuple):
    """Lowest first."""

    urgency: int
    firm_since: float
    starving_since: float
    share: float
    turn: float
    id: int


@dataclass(slots=True, eq=False)
class Entry:
    job: Job
    selector: Selector
    whole_nodes: int
    """How many nodes without any job it needs at the least."""
    head_since: float = inf
    cannot_lead: bool = False
    """Whether a hold would be no use to it, until something happens on its nodes."""
    stuck_since: float = inf
    """Since when something other than HPCJobs has kept it from fitting."""

    def rank(self, policy: Policy, now: float, share: float = 0) -> Rank:
        job = self.job
        wait = now - job.submitted
        turn, firm_since = job.submitted, self.head_since
        if policy.order is Order.SLOWDOWN:
            turn = -wait / min(max(job.time_limit, 1), LONGEST_COUNTED)
            firm_since = firm_since if wait >= FIRM_AFTER else inf
        starving_since = job.submitted if wait >= policy.starvation_after else inf
        return Rank(-job.priority, firm_since, starving_since, share, turn, job.id)


class LaneKey(NamedTuple):
    partition: str
    namespace: str
    rules: frozenset[tuple[Rule, ...]]

    @classmethod
    def of(cls, job: Job) -> "LaneKey":
        return cls(job.partition, job.namespace, frozenset(g.rules for g in job.request.groups))


@dataclass(slots=True, eq=False)
class Lane:
    key: LaneKey
    entries: dict[str, Entry] = field(default_factory=dict)
    wakes: int = 0
    refused: set[object] = field(default_factory=set)
    """Shapes that found no room since the lane woke."""
    pod_slots: dict[tuple[Amounts, bool], int] = field(default_factory=dict)
    """The sieve's counts. Room only shrinks until the lane wakes again, so they stay bounds."""
    _todo: list[tuple[Rank, Entry]] | None = None
    """The first to look at is last. None stands for all entries, not yet sorted."""

    def wake(self) -> None:
        self.wakes += 1
        self._todo = None
        for entry in self.entries.values():
            entry.cannot_lead = False
        self.refused.clear()
        self.pod_slots.clear()

    def might_lead(self) -> bool:
        return not all(entry.cannot_lead for entry in self.entries.values())

    def revisit(self, entry: Entry, policy: Policy, now: float) -> None:
        if self._todo is not None:
            insort(self._todo, (entry.rank(policy, now), entry), key=_backwards)

    def peek(self, policy: Policy, now: float) -> tuple[Rank, Entry] | None:
        if self._todo is None:
            ranked = [(entry.rank(policy, now), entry) for entry in self.entries.values()]
            self._todo = sorted(ranked, key=_first, reverse=True)
        while self._todo and self.entries.get(self._todo[-1][1].job.key) is not self._todo[-1][1]:
            self._todo.pop()
        return self._todo[-1] if self._todo else None

    def advance(self) -> None:
        if self._todo:
            self._todo.pop()

    def nodes(self, inventory: Inventory, policy: Policy) -> Bools:
        """Those that any of the lane's jobs could ever use."""
        member = inventory.topology(policy.partition).member
        usable = np.zeros(len(member), bool)
        for rules in self.key.rules:
            passed = member
            for rule in rules:
                passed = passed & inventory.mask(rule)
            usable |= passed
        return usable


def _first(item: tuple[Rank, Entry]) -> Rank:
    return item[0]


def _backwards(item: tuple[Rank, Entry]) -> list[float]:
    return [-part for part in item[0]]

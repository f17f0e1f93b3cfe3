"""Chooses whole gangs to evict so that a job fits: as few as will do, and then the least urgent."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from hpcjob_selector.arrays import Bools, Floats, Ints
from hpcjob_selector.bisection import last_true
from hpcjob_selector.queue.model import Running
from hpcjob_selector.room import Room
from hpcjob_selector.selection.pipeline import Selector

AREAS_TRIED_PER_LEVEL = 16
STAND_INS_TRIED = 32


class Preemption:
    def __init__(
        self, selector: Selector, room: Room, allowed: Bools | None, candidates: list[Running]
    ) -> None:
        """`room` is this object's to change."""
        self._candidates = candidates
        self._selector, self._ledger, self._room = selector, selector.ledger, room
        topology = self._ledger.inventory.topology(selector.partition)
        self._allowed = topology.member if allowed is None else topology.member & allowed
        self._tree = topology.tree(selector.request.within)
        self._removed: set[str] = set()

    def victims(self) -> list[Running]:
        """None at all if the job would not fit even without every candidate."""
        if not self._fits(self._candidates, self._allowed):
            return []
        sizes = self._sizes(self._allowed)
        options: list[tuple[tuple[float, ...], int, list[Running]]] = []
        for height, area in self._areas():
            if victims := self._fewest(area):
                harm = sum(sizes[run] for run in victims)
                urgency = max(run.job.priority for run in victims)
                # All else being equal, the youngest jobs have least work to lose.
                cost = len(victims), urgency, height, harm, -min(run.job.id for run in victims)
                options.append((cost, len(options), victims))
        return min(options)[2] if options else self._fewest(self._allowed)

    def _areas(self) -> Iterator[tuple[int, Bools]]:
        """Switches of every level that are large enough, the nearest to holding the job first."""
        idle = self._allowed & (self._ledger.room.tenants == 0)
        gained = np.zeros(len(idle))
        for run in self._candidates:
            rows = self._ledger.bookings[run.job.key].rows
            gained[rows] = np.maximum(gained[rows], len(rows))
        needed = max(group.least_nodes for group in self._selector.request.groups)
        self._remove(self._candidates)
        reachable = self._allowed & (self._room.owners == 0)
        for height, level in enumerate(self._tree.levels):
            switch = level.of_row + 1
            large = np.bincount(switch, reachable, len(level) + 1)[1:] >= needed
            promise = np.bincount(
                switch, np.minimum(gained + idle * needed, needed), len(level) + 1
            )
            order = np.argsort(-promise[1:], kind="stable")
            for number in order[large[order]][:AREAS_TRIED_PER_LEVEL]:
                yield height, self._allowed & (level.of_row == number)

    def _fewest(self, area: Bools) -> list[Running]:
        sizes = self._sizes(area)

        def harm(run: Running) -> tuple[int, float, int]:
            return run.job.priority, sizes[run], -run.job.id

        inside = sorted(sizes, key=harm)
        largest = sorted(inside, key=lambda run: -sizes[run])
        spared = last_true(
            0, len(largest) - 1, lambda n: self._fits(largest[: len(largest) - n], area)
        )
        if spared is None:
            return []
        victims = largest[: len(largest) - spared]
        # Spare whom we can, the most valuable first, or put a cheaper job in its place.
        for victim in sorted(victims, key=harm, reverse=True):
            others = [run for run in victims if run is not victim]
            cheaper = (run for run in inside[: inside.index(victim)] if run not in others)
            stand_ins = STAND_INS_TRIED if len(victims) <= STAND_INS_TRIED else 0
            tried = [[], *([run] for run in islice(cheaper, stand_ins))]
            victims = next((others + s for s in tried if self._fits(others + s, area)), victims)
        return victims

    def _sizes(self, area: Bools) -> dict[Running, float]:
        """Of the candidates that reach into the area: how many of its nodes each holds."""
        whose, rows, parts = self._holdings
        sizes = np.bincount(whose, parts * area[rows])
        return {self._candidates[at]: sizes[at].item() for at in sizes.nonzero()[0].tolist()}

    @cached_property
    def _holdings(self) -> tuple[Ints, Ints, Floats]:
        """Which candidate holds what part of which node."""
        found = []
        for at, run in enumerate(self._candidates):
            booking = self._ledger.bookings[run.job.key]
            for share in booking.placement.shares:
                rows = booking.rows[share.positions]
                part = np.full(len(rows), 1.0 if share.exclusive else 1e-6)
                for resource, held in () if share.exclusive else share.held.items():
                    whole = self._ledger.inventory.allocatable[resource][rows]
                    part = np.maximum(part, held / np.maximum(whole, 1))
                found.append((np.full(len(rows), at), rows, part))
        whose, where, parts = map(np.concatenate, zip(*found, strict=True))
        return whose, where, parts

    def _fits(self, victims: list[Running], area: Bools) -> bool:
        self._remove(victims)
        return self._selector.fit(self._room, area) is not None

    def _remove(self, victims: list[Running]) -> None:
        keys = {run.job.key for run in victims}
        self._ledger.charge_gangs(self._room, keys - self._removed, -1)
        self._ledger.charge_gangs(self._room, self._removed - keys, 1)
        self._removed = keys

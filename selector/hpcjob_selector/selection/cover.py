"""The cheapest set of leaves whose supplies add up to a need.

Cheapest means: under the lowest switch, then with fewest switches at each level, top down. Supply
and need are vectors, with one entry per constraint. Counting each level on its own bounds the cost
from below, and a greedy choice bounds it from above. They usually meet; else `search` decides.
"""

from functools import reduce

import numpy as np

from hpcjob_selector.arrays import Bools, Ints
from hpcjob_selector.selection.demand import Effort
from hpcjob_selector.selection.search import Search, Supply
from hpcjob_selector.topology import Tree

GREEDY_STEPS = 1500
TRADES_TRIED = 8


class Cover:
    def __init__(self, tree: Tree, supply: Ints, need: Ints, used: Ints, limit: int | None) -> None:
        """The leaves in `used` cost nothing, nor do their parents; `limit` caps the others."""
        self.levels = tree.levels
        self.need = need
        self.used = used
        self.limit = limit
        self.sums = [supply]
        for level in tree.levels[1:]:
            self.sums.append(np.add.reduceat(self.sums[-1], level.firsts[-1][:-1], axis=1))
        self.priced = [level.real for level in tree.levels]
        if len(used):
            for height, level in enumerate(tree.levels):
                self.priced[height] = level.real.copy()
                self.priced[height][level.owners[0][used]] = False

    def cheapest(self, effort: Effort) -> Ints | None:
        """The leaves, ascending, with those of `used` that lie among them."""
        for height, level in enumerate(self.levels):
            tops = np.flatnonzero((self.sums[height] >= self.need[:, None]).all(axis=0))
            if len(self.used):
                common = level.owners[0][self.used]
                tops = tops[(tops == common.min()) & (tops == common.max())]
            if len(tops) and (leaves := self._under(height, tops, effort)) is not None:
                return leaves
        return None

    def _under(self, height: int, tops: Ints, effort: Effort) -> Ints | None:
        floors = [self._fewest(lower, height, tops) for lower in range(height)]
        # Of equally good switches, the fullest: that keeps the emptier ones for larger jobs.
        fullness = [
            self.sums[upper][0, self.levels[upper].owners[height][tops]]
            for upper in reversed(range(height, len(self.levels)))
        ]
        order = np.lexsort((*fullness, *floors))
        if not height:
            return tops[order[:1]] if self.limit != 0 or len(self.used) else None
        best: Ints | None = None
        lowest: list[int] | None = None
        for candidate in order:
            floor = [int(fewest[candidate]) for fewest in reversed(floors)]
            if self.limit is not None and floor[-1] > self.limit:
                continue
            if lowest is not None and (floor >= lowest or not effort.spend(GREEDY_STEPS)):
                break
            top = int(tops[candidate])
            leaves, cost = self._greedy(height, top, floor)
            if cost is not None and (lowest is None or cost < lowest):
                best, lowest = leaves, cost
            if lowest != floor:
                supply = Supply(self.levels, self.sums, self.priced, self.need, self.limit)
                if (better := Search(supply, height, top, effort).below(lowest)) is not None:
                    best, lowest = better, self._cost(better, height)
        return best if best is None or height == 1 else self._tightened(best, height)

    def _fewest(self, lower: int, height: int, tops: Ints) -> Ints:
        """Under each top, how many switches of one lower level it takes at the least."""
        level = self.levels[height]
        first, owner = level.firsts[lower], level.owners[lower]
        fewest: list[Ints] = []
        for sums, need in zip(self.sums[lower], self.need, strict=True):
            priced = sums * self.priced[lower]
            missing = need - np.add.reduceat(sums - priced, first[:-1])[tops]
            reached = np.zeros(len(priced) + 1, np.int64)
            priced[np.lexsort((-priced, owner))].cumsum(out=reached[1:])
            start = first[tops]
            fewest.append(np.maximum(reached.searchsorted(reached[start] + missing) - start, 0))
        return reduce(np.maximum, fewest)

    def _greedy(self, height: int, top: int, floor: list[int]) -> tuple[Ints, list[int] | None]:
        """The best of a few quick choices, and its cost: None if all use too many leaves."""
        choices: list[tuple[list[int], int, Ints]] = []
        for first_level, tight in ((height - 1, True), (height - 1, False), (0, True)):
            first = self.levels[height].firsts[first_level]
            pool = np.arange(first[top], first[top + 1])
            leaves = self._descend(
                first_level, self._take(first_level, pool, tight or not first_level)
            )
            cost = self._cost(leaves, height)
            if self.limit is None or cost[-1] <= self.limit:
                choices.append((cost, len(choices), leaves))
                if cost == floor:
                    break
        if not choices:
            return leaves, None
        cost, _, leaves = min(choices)
        return leaves, cost

    def _descend(self, height: int, switches: Ints) -> Ints:
        """Level by level, the fewest that suffice among the children of the last ones."""
        for upper in range(height, 0, -1):
            chosen = np.zeros(len(self.levels[upper]), bool)
            chosen[switches] = True
            pool = chosen[self.levels[upper].owners[upper - 1]].nonzero()[0]
            switches = self._take(upper - 1, pool, tight=upper == 1)
        return np.sort(switches)

    def _take(self, height: int, pool: Ints, tight: bool) -> Ints:
        """The free ones, then the largest; if `tight`, ending with the smallest that suffices."""
        sums, priced = self.sums[height][:, pool], self.priced[height][pool]
        size = sums[0] if len(sums) == 1 else (sums / np.maximum(self.need, 1)[:, None]).sum(axis=0)
        # Among equals, those of the emptier parent: the job then has as many as it can to itself.
        parents = self.sums[height + 1][0, self.levels[height + 1].owners[height][pool]]
        order = np.lexsort((-parents, -size, priced))
        pool, sums = pool[order], sums[:, order]
        missing = self.need[:, None] - sums.cumsum(axis=1)
        last = int((missing <= 0).all(axis=0).argmax())
        free = len(pool) - np.count_nonzero(priced)
        if last < free:
            return pool[:free]
        if tight:
            left = (missing[:, last] + sums[:, last])[:, None]
            sufficient = last + (sums[:, last:] >= left).all(axis=0).nonzero()[0]
            pool[last] = pool[sufficient[size[order[sufficient]].argmin()]]
        return pool[: last + 1]

    def _tightened(self, leaves: Ints, height: int) -> Ints:
        """At no more cost, trades the top's children for fuller ones, to leave large ones whole."""
        lower, cost = height - 1, self._cost(leaves, height)
        sums, parent = self.sums[lower], self.levels[height].owners[lower]
        chosen = self._above(leaves, lower)
        siblings = parent == parent[chosen.argmax()]
        trades = TRADES_TRIED
        for switch in sorted(chosen.nonzero()[0].tolist(), key=lambda at: -sums[0, at]):
            lacking = self.need - sums[:, chosen].sum(axis=1) + sums[:, switch]
            fuller = siblings & ~chosen & (sums[0] < sums[0, switch])
            fuller = (fuller & (sums >= lacking[:, None]).all(axis=0)).nonzero()[0]
            for other in fuller[sums[0, fuller].argsort(kind="stable")][:trades]:
                trades -= 1
                traded = chosen.copy()
                traded[[switch, other]] = False, True
                below = self._descend(lower, traded.nonzero()[0])
                theirs = self._cost(below, height)
                if theirs <= cost and (self.limit is None or theirs[-1] <= self.limit):
                    leaves, chosen = below, traded
                    break
            if not trades:
                break
        return leaves

    def _cost(self, leaves: Ints, height: int) -> list[int]:
        return [
            int(np.count_nonzero(self._above(leaves, lower) & self.priced[lower]))
            for lower in reversed(range(height))
        ]

    def _above(self, leaves: Ints, height: int) -> Bools:
        above = np.zeros(len(self.levels[height]), bool)
        above[self.levels[height].owners[0][leaves]] = True
        return above

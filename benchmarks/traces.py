"""Replays three real traces under both orders, against published and computed baselines."""

import gzip
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import NamedTuple

from benchmarks.table import row
from hpcjob_selector.queue.model import Order
from hpcjob_selector.simulate.replay import TreeShape, replay, summarize
from hpcjob_selector.simulate.swf import read_trace

TRACES = Path(__file__).parents[2] / "shared" / "data" / "traces"


class Case(NamedTuple):
    """The baselines are count-based EASY backfilling, and the best-fit leaf rule on its starts."""

    name: str
    tree: TreeShape
    cpus_per_node: int
    easy_slowdown: float
    best_fit_extra_spines: float


CASES = (
    Case("kth-sp2-1996", TreeShape(100, 8, 4), 1, 113.7, 0.291),
    Case("theta-2022", TreeShape(4360, 32, 8), 1, 122.7, 0.569),
    Case("cea-curie-2011", TreeShape(5040, 32, 8), 16, 30.4, 0.447),
)


def main():
    ratios = ("Over EASY's", "Longest wait over FIFO's", "Extra spines", "Over best fit's")
    row("Trace", "Order", "Bounded slowdown", *ratios, "Seconds")
    longest = {}
    for order in Order:
        slowdowns, spines = [], []
        for case in CASES:
            began = perf_counter()
            with gzip.open(TRACES / f"{case.name}.swf.gz", "rt") as lines:
                jobs = read_trace(lines, case.tree.nodes, case.cpus_per_node).jobs
            found = summarize(list(replay(jobs, case.tree, order)), case.tree)
            slowdown, extra = found.mean_bounded_slowdown, found.extra_switches[1]
            slowdowns.append(slowdown / case.easy_slowdown)
            spines.append(extra / case.best_fit_extra_spines)
            wait = found.max_wait / longest.setdefault(case, found.max_wait)
            took = f"{perf_counter() - began:.1f}"
            figures = f"{slowdown:.1f}", slowdowns[-1], wait, extra, spines[-1], took
            row(case.name, order, *figures, digits=3)
        means = geometric_mean(slowdowns), "", "", geometric_mean(spines)
        row("Geometric mean", order, "", *means, digits=3)


if __name__ == "__main__":
    main()

"""Times the planner on a full cluster with a long queue, as both grow tenfold and again."""

import argparse
import gc
from itertools import count
from random import Random
from statistics import median
from time import perf_counter

from benchmarks.selection import cluster, group
from benchmarks.table import row
from hpcjob_selector import Amounts, Pod, Request
from hpcjob_selector.ledger import Membership
from hpcjob_selector.queue.holds import STRANGER_GRACE
from hpcjob_selector.queue.model import HOUR, Job, Policy, Start
from hpcjob_selector.queue.planner import Planner
from hpcjob_selector.queue.state import Queue

WAITING_PER_NODE = 2
ENDS = 30


def some_size(rng):
    """Most jobs are small, and the larger ones are of any size."""
    return min(int(rng.paretovariate(0.8)), 256)


def whole_nodes(rng):
    return group(some_size(rng))


def shared_nodes(rng):
    requests = Amounts(cpu=rng.randint(1, 32) * 1000, memory=rng.choice([4, 16, 64]) << 30)
    return group(pods=4 * some_size(rng), exclusive=False, requests=requests)


def behind_strangers(rng):
    """Other people's pods leave too little of every node."""
    return group(some_size(rng), requests=Amounts(cpu=rng.randint(40, 64) * 1000))


class Machine:
    def __init__(self, nodes, make_group):
        self.queue = Queue(cluster(nodes, busy=0), [Policy(preemption=True)])
        self._planner, self._make_group = Planner(self.queue), make_group
        self._rng, self._ids, self._pods, self._now = Random(1), count(), {}, 0
        if make_group is behind_strangers:
            for name in list(self.queue.ledger.inventory.row_of):
                self.queue.ledger.set_pod(name, Pod(name, Amounts(cpu=32_000)))
            for _ in range(ENDS):
                self.submit(group(1))
            self.plan()
        while not self.queue.waiting:
            self.submit(self._make_group(self._rng))
            self.plan()
        for _ in range(nodes * WAITING_PER_NODE):
            self.submit(self._make_group(self._rng))
        self._now += STRANGER_GRACE
        self.plan()

    def submit(self, group, priority=0):
        number, limit = next(self._ids), self._rng.randint(1, 24 * 60) * 60 + HOUR
        request = Request((group,))
        job = Job(str(number), number, request, self._now, priority=priority, time_limit=limit)
        self.queue.submit(job, self._now)

    def end_one(self):
        self._now += 1
        key = self._rng.choice(list(self.queue.running))
        for pod in self._pods.pop(key):
            self.queue.ledger.remove_pod(pod)
        self.queue.finish(key)

    def plan(self):
        """Milliseconds for each pass, until there is nothing more to look at."""
        times = []
        while self._planner.next_pass() <= self._now:
            began = perf_counter()
            decisions = self._planner.plan(self._now)
            times.append((perf_counter() - began) * 1000)
            for start in (decision for decision in decisions if isinstance(decision, Start)):
                self._bind(start.job.key, start.placement)
        return times

    def _bind(self, key, placement):
        self._pods[key] = []
        for share, _, ordinal, node in placement.seats():
            member = Membership(key, share.name, ordinal, share.exclusive)
            self.queue.ledger.set_pod((key, ordinal), Pod(node, share.requests, member=member))
            self._pods[key].append((key, ordinal))


def measure(nodes, make_group):
    machine, rounds = Machine(nodes, make_group), []
    running = len(machine.queue.running)
    gc.freeze()  # As the operator does, once it has read the cluster.
    for _ in range(ENDS):
        machine.end_one()
        rounds.append(machine.plan())
    machine.submit(group(64), priority=1)
    figures = (
        median(passes[0] for passes in rounds),
        max(map(max, rounds)),
        median(map(sum, rounds)),
        machine.plan()[0],
    )
    row(make_group.__name__.replace("_", " "), nodes, running, *figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5_000, 50_000])
    sizes = parser.parse_args().nodes
    row("Jobs", "Nodes", "Running", "First pass", "Longest pass", "All passes", "Preempting for 64")
    for make_group in (whole_nodes, shared_nodes, behind_strangers):
        for nodes in sizes:
            measure(nodes, make_group)


if __name__ == "__main__":
    main()

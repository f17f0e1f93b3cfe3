"""The planner on a clock of our own."""

from itertools import combinations, count
from math import inf
from random import Random

import pytest

from hpcjob_selector import Amounts, Ledger, Partition, Pod, Segment
from hpcjob_selector.ledger import Membership
from hpcjob_selector.node import NotNamed
from hpcjob_selector.queue.holds import STRANGER_GRACE
from hpcjob_selector.queue.model import HOUR, Evict, Job, Limit, Order, Policy, Start, Window
from hpcjob_selector.queue.outlook import outlook, starts_now
from hpcjob_selector.queue.planner import Planner
from hpcjob_selector.queue.state import Queue
from tests.builders import cpu, flat, job, node, shared, tree, whole


class Clock:
    """Submits and ends jobs by name, and plans after each."""

    def __init__(self, ledger, *policies, windows=(), **policy):
        self.queue, self.now = Queue(ledger), 0
        self.queue.configure(policies or [Policy(**policy)], windows, 0)
        self.planner, self.ids = Planner(self.queue), count(1)
        self.started, self.evicted = {}, []

    def submit(self, name, request, plan=True, **fields):
        request = job(whole(request)) if isinstance(request, int) else request
        self.queue.submit(Job(name, next(self.ids), request, self.now, **fields), self.now)
        return self.plan() if plan else []

    def end(self, *names):
        for name in names:
            self.queue.finish(name)
        return self.plan()

    def at(self, time):
        self.now = time
        return self.plan()

    def plan(self):
        """The names of the jobs that start."""
        decisions = []
        for _ in range(1000):
            if self.planner.next_pass() > self.now:
                break
            decisions += self.planner.plan(self.now)
        else:
            pytest.fail("the planner spins")
        self.evicted += [decision.job.key for decision in decisions if isinstance(decision, Evict)]
        starts = {d.job.key: d.placement.nodes for d in decisions if isinstance(d, Start)}
        self.started |= starts
        return list(starts)

    def outlook(self, name):
        return outlook(self.queue, self.queue.waiting[name].job, self.now)

    def heads(self):
        return [hold.job.key for hold in self.queue.holds.values()]


def all_but(*names):
    return NotNamed(frozenset(names))


class TestOrder:
    def turns(self, clock):
        """The order in which the waiting jobs get the one node."""
        order = clock.end("first")
        while clock.queue.waiting:
            order += clock.end(order[-1])
        return order

    def test_priority_then_arrival(self):
        clock = Clock(flat(1))
        for name, priority in (("first", 0), ("a", 0), ("b", 0), ("urgent", 5), ("idle", -1)):
            clock.submit(name, 1, priority=priority)
        assert self.turns(clock) == ["urgent", "a", "b", "idle"]

    def test_the_namespace_that_holds_least_goes_first(self):
        clock = Clock(flat(4))
        for name in ("a1", "a2", "a3", "a4", "b1", "b2"):
            clock.submit(name, 1, plan=False, namespace=name[0])
        assert clock.plan() == ["a1", "b1", "a2", "b2"]

    def test_a_starving_job_goes_before_a_poorer_namespaces(self):
        clock = Clock(flat(2), starvation_after=HOUR)
        for name in ("kept", "first", "head", "old"):
            clock.submit(name, 1, namespace="rich")
        clock.at(2 * HOUR)
        clock.submit("new", 1, namespace="poor")
        assert self.turns(clock) == ["head", "old", "new"]

    @pytest.mark.parametrize(
        ("wait", "expected"), [(HOUR, ["short", "long"]), (5 * HOUR, ["long", "short"])]
    )
    def test_slowdown_lets_short_jobs_overtake_until_the_hold_is_firm(self, wait, expected):
        clock = Clock(flat(1), order=Order.SLOWDOWN)
        for name, limit in (("first", inf), ("long", 9 * HOUR), ("short", 60)):
            clock.submit(name, 1, time_limit=limit)
        clock.now = wait
        assert self.turns(clock) == expected


class TestBackfill:
    def test_a_long_job_may_take_nodes_that_the_head_can_do_without(self):
        clock = Clock(tree([4, 2]))
        clock.submit("running", job(whole(3), required=["n1"]), time_limit=HOUR)
        clock.submit("head", job(whole(4), within="leaf"))
        assert clock.submit("endless", 2) == ["endless"]
        assert clock.started["endless"] == ["n5", "n6"]
        assert clock.submit("another", 1) == []
        assert clock.submit("short", 1, time_limit=HOUR - 30, grace=30) == ["short"]

    def test_the_grace_period_counts_against_the_gap(self):
        clock = Clock(flat(2))
        clock.submit("running", 1, time_limit=HOUR)
        clock.submit("head", 2)
        assert clock.submit("tight", 1, time_limit=HOUR, grace=1) == []

    def test_the_head_starts_wherever_it_fits_first(self):
        clock = Clock(tree([2, 2]))
        clock.submit("soon", 2, time_limit=HOUR)
        clock.submit("late", 2, time_limit=9 * HOUR)
        clock.submit("head", job(whole(2), within="leaf"))
        assert clock.end("late") == ["head"]

    def test_a_shared_head_starts_when_enough_of_a_node_is_free(self):
        clock = Clock(flat(1))
        clock.submit("endless", job(shared(1, cpus=4)))
        clock.submit("brief", job(shared(1, cpus=3)), time_limit=HOUR)
        clock.submit("head", job(shared(1, cpus=4)))
        found = clock.outlook("head")
        assert (found.start, [run.job.key for run in found.in_the_way]) == (HOUR, ["brief"])

    def test_a_hold_is_honoured_across_partitions(self):
        clock = Clock(
            flat(2), Policy(Partition("all")), Policy(Partition("half", (all_but("n1"),)))
        )
        clock.submit("running", job(whole(1), required=["n1"]), partition="all")
        clock.submit("head", 2, partition="all")
        assert clock.submit("other", 1, partition="half") == []
        assert clock.outlook("other").cause == "Priority"
        assert clock.end("running") == ["head"]

    def test_a_job_that_waits_on_strangers_gives_up_its_hold(self):
        clock = Clock(ledger := flat(2))
        ledger.set_pod("stranger", Pod("n1", cpu(8)))
        for name in ("head", "next in line"):
            clock.submit(name, job(whole(2, requests=cpu(1))))
        assert clock.submit("small", job(whole(1, requests=cpu(1)))) == []
        assert clock.planner.next_pass() == STRANGER_GRACE
        assert clock.at(STRANGER_GRACE) == ["small"]
        ledger.remove_pod("stranger")
        assert (clock.plan(), clock.heads()) == ([], ["head"])

    def test_pods_that_never_exit_do_not_starve_a_head_that_other_nodes_could_serve(self):
        clock = Clock(ledger := flat(4))
        for name in ("n1", "n2"):
            ledger.set_pod(name, Pod(name, cpu(1), member=Membership("gone", "worker", 0, True)))
        for name in ("a", "b"):
            clock.submit(name, 1, time_limit=HOUR)
        clock.submit("head", 2)
        clock.submit("small", 1)
        assert clock.end("a") == []
        assert clock.end("b") == ["head"]

    def test_a_restored_hold_keeps_its_place_and_its_nodes(self):
        clock = Clock(flat(4))
        clock.submit("running", 3)
        clock.submit("earlier", 1, plan=False, namespace="poor")
        clock.submit("head", 2, plan=False)
        clock.queue.restore_hold("head", ["n3", "n4"], since=-1)
        assert clock.plan() == []
        assert [
            clock.queue.ledger.inventory.names[row] for row in clock.queue.holds["default"].rows
        ] == ["n3", "n4"]

    def test_a_long_queue_does_not_hide_a_job_that_fits(self):
        clock = Clock(flat(2))
        clock.submit("running", 1, time_limit=HOUR)
        for number in range(1200):
            clock.submit(
                f"large{number}", job(shared(2 + number % 50, cpus=8.001 - number % 2)), plan=False
            )
        assert clock.submit("last", 1, time_limit=60) == ["last"]


class TestWindows:
    REPAIR = Window("repair", all_but("n2"), 2 * HOUR, 3 * HOUR)

    def test_a_job_takes_the_shortest_gap_that_it_fits_in(self):
        clock = Clock(flat(2), windows=[Window("repair", all_but("n1"), 2 * HOUR, 3 * HOUR)])
        clock.submit("short", 1, time_limit=HOUR)
        assert clock.started["short"] == ["n2"]

    @pytest.mark.parametrize("limit", [3 * HOUR, inf])
    def test_a_longer_job_stays_away(self, limit):
        clock = Clock(flat(2), windows=[self.REPAIR])
        clock.submit("long", 1, time_limit=limit)
        assert clock.started["long"] == ["n2"]

    def test_a_head_waits_for_the_end_of_the_window_and_others_fill_the_time_before(self):
        clock = Clock(flat(2), windows=[self.REPAIR])
        assert clock.submit("head", 2, time_limit=4 * HOUR) == []
        assert clock.outlook("head").start == 3 * HOUR
        assert clock.submit("short", 2, time_limit=HOUR) == ["short"]
        assert clock.end("short") == clock.at(2 * HOUR) == []
        assert clock.at(3 * HOUR) == ["head"]

    def test_a_job_without_a_limit_is_evicted_when_the_window_opens(self):
        clock = Clock(flat(2), windows=[self.REPAIR])
        clock.submit("endless", 2)
        assert clock.planner.next_pass() == 2 * HOUR
        clock.at(2 * HOUR)
        assert clock.evicted == ["endless"]


class TestLimits:
    def test_a_job_over_its_limit_holds_back_only_its_own_namespace(self):
        clock = Clock(flat(6), limits=(Limit(resources=Amounts(cpu=24_000)),))
        clock.submit("a1", 2, namespace="a")
        assert clock.submit("a2", 2, namespace="a") == clock.submit("a3", 1, namespace="a") == []
        assert (clock.outlook("a3").cause, clock.heads()) == ("Quota", [])
        assert clock.submit("b1", 3, namespace="b") == ["b1"]
        assert clock.end("a1") == ["a2", "a3"]

    def test_a_job_beyond_the_limit_itself_holds_back_nobody(self):
        clock = Clock(flat(6), limits=(Limit(resources=Amounts(pods=2), max_jobs=1),))
        clock.submit("huge", 3)
        assert clock.outlook("huge").verdict == "Never"
        assert clock.submit("small", 1) == ["small"]
        assert clock.submit("second", 1) == []


class TestPreemption:
    def test_no_more_victims_are_picked_while_one_is_leaving(self):
        clock = Clock(flat(2), preemption=True)
        clock.submit("a", 1)
        clock.submit("b", 1)
        clock.submit("urgent", 1, priority=1)
        clock.submit("wakes", 1)
        clock.queue.wake(clock.queue.lanes.values())
        assert (clock.at(10), clock.evicted) == ([], ["b"])
        assert clock.end("b") == ["urgent"]

    @pytest.mark.parametrize(
        ("policy", "fields"),
        [
            ({}, {"priority": 1}),
            ({"preemption": True}, {}),
            ({"preemption": True}, {"priority": 1, "preempts": False}),
        ],
    )
    def test_it_takes_the_partitions_leave_and_a_strictly_higher_priority(self, policy, fields):
        clock = Clock(flat(1), **policy)
        clock.submit("running", 1)
        clock.submit("other", 1, **fields)
        assert clock.evicted == []

    def test_the_victims_are_as_few_as_brute_force_finds(self):
        evictions = 0
        for seed in range(250):
            rng = Random(seed)
            clock = Clock(tree([4, 4], [4]), preemption=True)
            for number in range(8):
                clock.submit(
                    f"job{number}",
                    rng.randint(1, 3),
                    priority=rng.choice([0, 0, 1, 2]),
                    preempts=False,
                )
            for name in list(clock.queue.waiting):
                clock.queue.withdraw(name)
            within, size = rng.choice([None, "leaf", "spine"]), rng.randint(2, 5)
            domains = {
                None: [range(1, 13)],
                "leaf": [range(1, 5), range(5, 9), range(9, 13)],
                "spine": [range(1, 9), range(9, 13)],
            }[within]
            running = dict(clock.started)
            weaker = [name for name in running if clock.queue.running[name].job.priority < 2]

            def fits(victims, running=running, domains=domains, size=size):
                busy = {
                    node for name, nodes in running.items() if name not in victims for node in nodes
                }
                return any(sum(f"n{n}" not in busy for n in domain) >= size for domain in domains)

            fewest = next(
                (n for n in range(len(weaker) + 1) if any(map(fits, combinations(weaker, n)))), None
            )
            clock.submit("urgent", job(whole(size), within=within), priority=2)
            assert len(clock.evicted) == (fewest or 0), seed
            assert set(clock.evicted) <= set(weaker), seed
            clock.end(*clock.evicted)
            assert ("urgent" in clock.started) == (fewest is not None), seed
            evictions += len(clock.evicted)
        assert evictions > 100


def random_request(rng):
    size = rng.choice([1, 1, 1, 2, 2, 3, 4, 6, 9])
    return rng.choice(
        [
            job(whole(size)),
            job(whole(size), within=rng.choice(["leaf", "spine"])),
            job(whole(size, size + 2), max_leaves=2),
            job(whole(size), contiguous=True),
            job(shared(size * 2, cpus=3)),
            job(shared(1, name="launcher"), whole(size)),
            job(whole(size * 2, segment=Segment(2, "leaf"))),
        ]
    )


def overlapping(order, **rules):
    return [
        Policy(Partition(name, rule), order, **rules)
        for name, rule in (
            ("all", ()),
            ("left", (all_but("n10", "n11", "n12"),)),
            ("right", (all_but("n1", "n2"),)),
        )
    ]


@pytest.mark.parametrize("seed", range(12))
def test_backfill_never_delays_a_head(seed):
    rng = Random(seed)
    clock = Clock(tree([3, 3], [4, 2]), *overlapping(Order.FIFO))
    ends, promised, kept = {}, {}, 0
    for number in range(150):
        if rng.random() < 0.6 or not ends:
            clock.now = min([clock.now + rng.randrange(20), *ends.values()])
            fields = {
                "partition": rng.choice(["all", "left", "right"]),
                "namespace": rng.choice("ab"),
            }
            started = clock.submit(
                f"job{number}", random_request(rng), time_limit=rng.randrange(10, 200), **fields
            )
        else:
            clock.now = min(ends.values())
            started = clock.end(
                *[name for name in list(ends) if ends[name] == clock.now and ends.pop(name)]
            )
        for name in started:
            limit = clock.queue.running[name].job.time_limit
            ends[name] = clock.now + rng.choice([limit, rng.randint(1, limit)])
            kept += name in promised
            assert clock.now <= promised.pop(name, inf), (seed, name)
        # Later holds wait for when earlier heads happen to start, so the first is the one promise.
        first = min(
            clock.queue.holds.values(),
            key=lambda hold: (
                hold.since,
                clock.queue.rank(clock.queue.waiting[hold.job.key], clock.now),
            ),
            default=None,
        )
        if first:
            assert first.start <= promised.get(first.job.key, inf), seed
            promised[first.job.key] = max(first.start, clock.now)
    assert kept > 3


@pytest.mark.parametrize("order", list(Order))
@pytest.mark.parametrize("seed", range(6))
def test_every_job_that_can_fit_starts_though_small_ones_keep_coming(seed, order):
    rng = Random(seed)
    clock = Clock(tree([3, 3], [4, 2]), *overlapping(order, starvation_after=6 * HOUR))
    ends = {}

    def submit(name, request):
        limit = rng.choice([inf, HOUR, 2 * HOUR])
        clock.submit(
            name,
            request,
            False,
            time_limit=limit,
            partition=rng.choice(["all", "left", "right"]),
            namespace=rng.choice("abc"),
        )

    for number in range(12):
        submit(f"early{number}", job(whole(1)))
    clock.plan()
    watched = [f"watched{number}" for number in range(8)]
    for name in watched:
        submit(name, random_request(rng))
    hopeless = {name for name in watched if clock.outlook(name).verdict == "Never"}
    for number in range(1500):
        clock.plan()
        ends |= {
            name: clock.now + rng.randrange(1, HOUR)
            for name in clock.queue.running
            if name not in ends
        }
        if clock.started.keys() >= set(watched) - hopeless:
            break
        clock.now = ends.pop(name := min(ends, key=ends.get))
        clock.queue.finish(name)
        submit(f"small{number}", job(whole(1)))
    assert set(watched) - clock.started.keys() == hopeless


@pytest.mark.parametrize("seed", range(3, 7))
def test_no_job_is_left_waiting_that_could_start(seed):
    rng, clock = Random(seed), Clock(tree([3, 3], [4, 2]))
    for number in range(120):
        clock.now += 1
        if rng.random() < 0.6 or not clock.queue.running:
            sharing = job(shared(rng.randint(1, 12), cpus=rng.randint(1, 5)))
            request = rng.choice([sharing, sharing, random_request(rng)])
            clock.submit(f"job{number}", request, time_limit=rng.randint(1, 9) * HOUR)
        else:
            clock.end(rng.choice(list(clock.queue.running)))
        for entry in clock.queue.waiting.values():
            assert not starts_now(clock.queue, entry.job, clock.now), (number, entry.job.key)
    assert len(clock.queue.waiting) > 3 < len(clock.started)


def test_deleting_a_partition_withdraws_its_jobs_and_lifts_its_hold():
    clock = Clock(flat(2), kept := Policy(Partition("kept")), Policy(Partition("gone")))
    for name, size, partition in (
        ("a", 1, "kept"),
        ("b", 2, "gone"),
        ("c", 1, "gone"),
        ("d", 1, "kept"),
    ):
        clock.submit(name, size, partition=partition)
    clock.queue.configure([kept], (), 0)
    assert (clock.plan(), clock.queue.waiting) == (["d"], {})


def test_a_job_too_large_for_the_cluster_starts_once_nodes_are_added():
    clock = Clock(ledger := Ledger([node("n1")]))
    clock.submit("pair", 2)
    assert (clock.outlook("pair").cause, clock.heads()) == ("NeverFits", [])
    ledger.set_node(node("n2"))
    assert clock.plan() == ["pair"]

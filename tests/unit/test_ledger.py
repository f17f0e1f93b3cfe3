"""After any sequence of events the ledger equals a recount from scratch."""

from collections import Counter
from random import Random

import pytest

from hpcjob_selector import Ledger, Placement, Pod, select
from hpcjob_selector.ledger import Membership
from hpcjob_selector.record.ports import HostPort
from tests.builders import cpu, job, node, shared, whole


class Truth:
    def __init__(self):
        self.nodes, self.pods, self.placements = {}, {}, {}

    def recount(self):
        free, tenants, owned, ports = Counter(), set(), set(), set()
        for name, facts in self.nodes.items():
            free.update(
                {(name, resource): facts.allocatable[resource] for resource in ("cpu", "pods")}
            )
        covered = {}
        for gang, placement in self.placements.items():
            for seat in placement.seats():
                held = seat.share.held_per_pod(seat.entry)["cpu"]
                covered[gang, seat.ordinal, seat.node] = held
                free.subtract({(seat.node, "cpu"): held, (seat.node, "pods"): 1})
                tenants.add(seat.node)
                owned |= {seat.node} if seat.share.exclusive else set()
                ports |= {(seat.node, port) for port in placement.ports}
        for pod in self.pods.values():
            held = (
                covered.get((pod.member.gang, pod.member.ordinal, pod.node)) if pod.member else None
            )
            free[pod.node, "cpu"] -= max(pod.requests["cpu"] - (held or 0), 0)
            free[pod.node, "pods"] -= held is None
            ports |= {(pod.node, port.number) for port in pod.host_ports}
            if pod.member and held is None:
                tenants.add(pod.node)
                owned |= {pod.node} if pod.member.exclusive else set()
        return {key: amount for key, amount in free.items() if amount}, tenants, owned, ports


def counted(ledger, room=None):
    room, rows = room or ledger.room, ledger.inventory.row_of
    free = {
        (name, r): int(room.free[r][row]) for name, row in rows.items() for r in ("cpu", "pods")
    }
    spare = set(range(ledger.inventory.size)) - set(rows.values())
    assert not any(room.free["cpu"][row] or room.tenants[row] for row in spare)
    return (
        {key: amount for key, amount in free.items() if amount},
        {name for name, row in rows.items() if room.tenants[row]},
        {name for name, row in rows.items() if room.owners[row]},
        {
            (ledger.inventory.names[row], port)
            for port in range(100, 104)
            for row in room.ports.rows_holding(port)
        },
    )


def random_event(rng, ledger, truth, step):
    # Names drift, so that rows are given up and used again.
    name = f"n{step // 4 + rng.randrange(8)}"
    gang, key = f"gang{rng.randrange(5)}", rng.randrange(25)
    match rng.choice(["node", "node", "no node", "pod", "our pod", "no pod", "book", "release"]):
        case "node":
            truth.nodes[name] = node(name, f"leaf{rng.randrange(2)}", cpus=rng.choice([4, 8]))
            ledger.set_node(truth.nodes[name])
        case "no node":
            for old in list(truth.nodes)[:2]:
                ledger.remove_node(truth.nodes.pop(old).name)
        case "pod":
            ports = frozenset(
                HostPort(port) for port in rng.sample(range(100, 104), rng.randrange(2))
            )
            truth.pods[key] = Pod(name, cpu(rng.randrange(3)), ports)
            ledger.set_pod(key, truth.pods[key])
        case "our pod" if gang in truth.placements:
            seat = rng.choice(list(truth.placements[gang].seats()))
            member = Membership(gang, "worker", seat.ordinal, seat.share.exclusive)
            ports = frozenset([HostPort(100)] if rng.random() < 0.2 else [])
            truth.pods[key] = Pod(seat.node, cpu(rng.choice([1, 1, 2])), ports, member)
            ledger.set_pod(key, truth.pods[key])
        case "no pod":
            truth.pods.pop(key, None)
            ledger.remove_pod(key)
        case "book":
            request = job(
                rng.choice([whole(2), shared(3), shared(1, cpus=2)]), ports=rng.randrange(2)
            )
            if isinstance(placement := select(ledger, request), Placement):
                assert not ledger.conflicts(placement)
                truth.placements[gang] = placement
                ledger.book(gang, placement)
                assert ledger.conflicts(placement) or not placement.shares[0].exclusive
        case "release":
            truth.placements.pop(gang, None)
            ledger.release(gang)


@pytest.mark.parametrize("seed", range(8))
def test_the_ledger_equals_a_recount_and_no_core_is_held_twice(seed):
    rng, ledger, truth = Random(seed), Ledger(ports=range(100, 104)), Truth()
    for step in range(800):
        random_event(rng, ledger, truth, step)
        assert counted(ledger) == truth.recount(), step
        cores = Counter(
            (placement.nodes[at], bit)
            for placement in truth.placements.values()
            for at, mask in placement.shared_cores.items()
            for bit in range(8)
            if mask >> bit & 1
        )
        assert max(cores.values(), default=1) == 1
    assert ledger.inventory.size <= 128


@pytest.mark.parametrize("seed", range(4))
def test_taking_gangs_out_of_a_copy_of_the_room_equals_their_leaving(seed):
    rng, ledger, truth = Random(seed), Ledger(ports=range(100, 104)), Truth()
    for step in range(400):
        random_event(rng, ledger, truth, step)
        gangs, room, rest = {f"gang{rng.randrange(5)}" for _ in "ab"}, ledger.room.copy(), Truth()
        rest.nodes = truth.nodes
        rest.placements = {g: held for g, held in truth.placements.items() if g not in gangs}
        rest.pods = {
            key: pod
            for key, pod in truth.pods.items()
            if not pod.member or pod.member.gang not in gangs
        }
        ledger.charge_gangs(room, gangs, -1)
        assert counted(ledger, room) == rest.recount(), step
        ledger.charge_gangs(room, gangs, 1)
        assert counted(ledger, room) == truth.recount(), step


def test_records_that_share_a_node_conflict_only_beyond_its_capacity():
    ledger = Ledger([node("n1", cpus=1)])
    first, small, large = (select(ledger, job(shared(1, cpus=c))) for c in (0.5, 0.5, 0.6))
    ledger.book("first", first)
    assert (ledger.conflicts(small), ledger.conflicts(large)) == (False, True)
    ledger.release("first")
    assert not ledger.conflicts(large)


def test_a_repeated_event_changes_nothing_and_frees_nothing():
    ledger = Ledger([node("n1")])
    ledger.set_pod("a", Pod("n1", cpu(1)))
    ledger.freed.clear()
    before = counted(ledger)
    ledger.set_node(node("n1"))
    ledger.set_pod("a", Pod("n1", cpu(1)))
    ledger.remove_pod("never there")
    ledger.release("never booked")
    assert (counted(ledger), ledger.freed) == (before, set())

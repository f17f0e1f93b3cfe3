"""Times one decision of the selector, eligibility and record included."""

from random import Random
from statistics import median
from time import perf_counter

from benchmarks.table import row
from hpcjob_operator.view.rules import rules_of
from hpcjob_selector import (
    Allocation,
    Amounts,
    Group,
    Ledger,
    Node,
    Placement,
    Request,
    Segment,
    Span,
    select,
)

NODES_PER_LEAF = 32
POD = Amounts(cpu=8000, memory=16 << 30)


def cluster(size, leaves_per_spine=16, cpus=(64,), busy=0.5, seed=1):
    """Leaves, spines and a root, with nodes taken at random by another job."""
    rng = Random(seed)
    nodes = [
        Node(
            f"node-{number:05}",
            {"cpu": rng.choice(cpus) * 1000, "memory": 512 << 30, "pods": 110},
            (f"leaf-{(leaf := number // NODES_PER_LEAF)}", f"spine-{leaf // leaves_per_spine}"),
            labels={"rack": f"rack-{number // 16}"},
        )
        for number in range(size)
    ]
    ledger = Ledger(nodes)
    taken = [node.name for node in rng.sample(nodes, int(size * busy))]
    for start in range(0, len(taken), 10_000):
        names = frozenset(taken[start : start + 10_000])
        request = Request((Group(nodes=Span(len(names), len(names))),), required=names)
        ledger.book(f"other-{start}", select(ledger, request))
    return ledger


def group(nodes=None, **fields):
    """With the rules that the operator derives from a plain pod template."""
    span = Span(nodes, nodes) if isinstance(nodes, int) else nodes
    return Group(nodes=span, **{"requests": POD, **rules_of({})._asdict(), **fields})


def measure(label, ledger, request, repeats):
    times = []
    for _ in range(repeats + 1):
        start = perf_counter()
        found = select(ledger, request)
        if isinstance(found, Placement):
            Allocation.of(found).to_dict()
        times.append((perf_counter() - start) * 1000)
    result = "refused"
    if isinstance(found, Placement):
        result = f"{found.switches}{', proven optimal' * found.optimal}"
    row(label, len(ledger.inventory.row_of), median(times[1:]), times[0], result, digits=2)


def main():
    row("Request", "Nodes", "Median ms", "First ms", "Switches")
    for size in (500, 5_000, 20_000, 50_000):
        measure("64 nodes", cluster(size), Request((group(64),)), 200)
    ledger = cluster(5_000)
    launcher = group(name="launcher", pods=1, exclusive=False)
    for label, request in {
        "1 node": Request((group(1),)),
        "1,024 nodes": Request((group(1024),)),
        "512 pods, sharing nodes": Request((group(pods=512, exclusive=False),)),
        "A launcher and 64 nodes": Request((launcher, group(64))),
        "64 nodes in segments of 8": Request((group(64, segment=Segment(8, "rack")),)),
        "8-64 nodes within one leaf": Request((group(Span(8, 64)),), within="leaf"),
        "8 contiguous nodes": Request((group(8),), contiguous=True),
        "64 nodes within one leaf": Request((group(64),), within="leaf"),
    }.items():
        measure(label, ledger, request, 50)
    for leaves_per_spine in (4, 16):
        ledger = cluster(50_000, leaves_per_spine, cpus=(32, 48, 64, 96, 128))
        wide = f"{leaves_per_spine} leaves per spine"
        for label, request in {
            "4,000 nodes": Request((group(4000),)),
            "4,000 nodes, 400,000 CPUs": Request((group(4000, total_cpu=400_000_000),)),
            "4,000 nodes, 500,000 CPUs": Request((group(4000, total_cpu=500_000_000),)),
            "300,000 CPUs": Request((group(total_cpu=300_000_000),)),
            "4,000 nodes, at most 200 leaves": Request((group(4000),), max_leaves=200),
            "4,000-20,000 nodes, 200 leaves": Request((group(Span(4000, 20000)),), max_leaves=200),
            "4,000 nodes in segments of 8": Request((group(4000, segment=Segment(8, "rack")),)),
            "A launcher and 4,000 nodes": Request((launcher, group(4000))),
        }.items():
            measure(f"Mixed CPUs, {wide}: {label}", ledger, request, 5)


if __name__ == "__main__":
    main()

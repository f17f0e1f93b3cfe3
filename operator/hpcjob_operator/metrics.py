"""What Prometheus scrapes. No label names a job or a node."""

from collections import Counter as Tally
from collections.abc import Iterator

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from hpcjob_operator.answers import node_states
from hpcjob_operator.api.phases import Cause, Phase
from hpcjob_operator.world import World
from hpcjob_selector.amounts import CPU, MEMORY, MILLI, is_device, total

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

ALLOCATION_LATENCY = Histogram(
    "hpcjob_allocation_latency_seconds",
    "From the event that let a job start to its last bind.",
    buckets=_SECONDS,
    registry=REGISTRY,
)
QUEUE_WAIT = Histogram(
    "hpcjob_queue_wait_seconds",
    "From joining the queue to being given nodes.",
    buckets=(1, 10, 60, 300, 900, 3600, 3 * 3600, 8 * 3600, 86_400, 3 * 86_400, 7 * 86_400),
    registry=REGISTRY,
)
SELECTION = Histogram(
    "hpcjob_selection_seconds",
    "Time spent selecting nodes in one pass of the planner.",
    buckets=(0.0005, 0.001, 0.0025, *_SECONDS[:8]),
    registry=REGISTRY,
)
SWITCHES = Histogram(
    "hpcjob_switches_per_job",
    "Switches that a started job spans, by level: 0 is the leaves.",
    ["level"],
    buckets=(1, 2, 3, 4, 8, 16, 32, 64, 128),
    registry=REGISTRY,
)
REQUEUES = Counter(
    "hpcjob_requeues", "Attempts that were given up, by reason.", ["reason"], registry=REGISTRY
)
API_ERRORS = Counter(
    "hpcjob_api_errors",
    "Failed requests by method and code, expected conflicts included. Code 0 is no reply.",
    ["method", "code"],
    registry=REGISTRY,
)
LEADER = Gauge("hpcjob_leader", "1 on the replica that schedules.", registry=REGISTRY)


class Census(Collector):
    """Counts when it is scraped, so that it costs nothing in between."""

    def __init__(self, world: World) -> None:
        self._world = world

    def collect(self) -> Iterator[GaugeMetricFamily]:
        world = self._world
        jobs = GaugeMetricFamily(
            "hpcjob_jobs", "Jobs that exist, by phase and reason.", labels=["phase", "reason"]
        )
        tally = Tally({(phase.value, ""): 0 for phase in Phase})
        known = set(Cause)
        tally.update(
            (job.status.phase.value, job.status.reason if job.status.reason in known else "")
            for job in world.jobs.values()
            if not job.gone
        )
        for labels, count in tally.items():
            jobs.add_metric(labels, count)
        nodes = GaugeMetricFamily(
            "hpcjob_nodes",
            "Nodes by partition and state: free, busy, held, reserved or down.",
            labels=["partition", "state"],
        )
        by_resource = ["partition", "resource"]
        held = GaugeMetricFamily(
            "hpcjob_allocated",
            "What jobs hold, by partition and resource: CPUs, bytes of memory, devices.",
            labels=by_resource,
        )
        capacity = GaugeMetricFamily(
            "hpcjob_capacity", "What is allocatable, by partition and resource.", labels=by_resource
        )
        states = node_states(world)
        for name, policy in world.queue.policies.items():
            member = world.ledger.inventory.topology(policy.partition).member
            for state, mask in states.items():
                nodes.add_metric([name, state], int(np.count_nonzero(mask & member)))
            used = total(
                run.held for run in world.queue.running.values() if run.job.partition == name
            )
            for resource, amount in world.queue.capacity(name).items():
                if amount and (resource in (CPU, MEMORY) or is_device(resource)):
                    unit = MILLI if resource == CPU else 1
                    held.add_metric([name, resource], used[resource] / unit)
                    capacity.add_metric([name, resource], amount / unit)
        yield from (jobs, nodes, held, capacity)

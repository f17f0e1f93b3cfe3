"""Changes to a waiting job that would let it start now. Each has been tried on the planner."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from hpcjob_operator.api.durations import duration
from hpcjob_selector import Group, Request, Span
from hpcjob_selector.bisection import last_true
from hpcjob_selector.queue.model import Job
from hpcjob_selector.queue.outlook import starts_now
from hpcjob_selector.queue.state import Queue

SHORTEST_ADVISED = 60
LONGEST_ADVISED = 30 * 86_400


def advice(queue: Queue, job: Job, now: float) -> Iterator[str]:
    request = job.request

    def starts(request: Request = request, time_limit: float = job.time_limit) -> bool:
        return starts_now(queue, replace(job, request=request, time_limit=time_limit), now)

    longest = int(min(job.time_limit, LONGEST_ADVISED)) // SHORTEST_ADVISED
    if minutes := last_true(1, longest, lambda n: starts(time_limit=n * SHORTEST_ADVISED)):
        verb = "lower" if job.time_limit < inf else "set"
        yield f"{verb} timeLimit to {duration(minutes * SHORTEST_ADVISED)}"
    relaxed = {
        "within": replace(request, within=None),
        "leafSwitches": replace(request, max_leaves=None),
        "contiguous": replace(request, contiguous=False),
        "requiredNodes": replace(request, required=frozenset()),
        "excludedNodes": replace(request, excluded=frozenset()),
    }
    for field, looser in relaxed.items():
        if looser != request and starts(looser):
            yield f"remove placement.{field}"
    largest = max(request.groups, key=lambda group: group.least_pods)
    if not largest.total_cpu and not (largest.pods and largest.nodes):
        step = largest.step * (largest.pods_per_node.least if largest.pods else 1)
        steps = last_true(
            1,
            (largest.least_pods - 1) // step,
            lambda n: starts(_resized(request, largest, n * step)),
        )
        if steps:
            field = "pods" if largest.pods else "nodes"
            yield f"lower {field} of group {largest.name} to {steps * step}"


def _resized(request: Request, group: Group, size: int) -> Request:
    smaller = replace(group, pods=size) if group.pods else replace(group, nodes=Span(size, size))
    return replace(
        request, groups=tuple(smaller if each is group else each for each in request.groups)
    )

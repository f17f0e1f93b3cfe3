"""The quick fit test: sums that any set of nodes must reach to hold a job.

Passing is necessary, not sufficient. All the sets of one kind (every leaf, say) are tested at once.
"""

from typing import NamedTuple

import numpy as np

from hpcjob_selector.amounts import CPU, Amounts, total
from hpcjob_selector.arrays import Bools, Floats, Ints
from hpcjob_selector.request import Group
from hpcjob_selector.selection import eligibility
from hpcjob_selector.selection.site import Site

NODES = "nodes"
SLOTS = "podSlots"
REQUIRED = "requiredNodes"


class Check(NamedTuple):
    what: str
    """A resource, or one of the counts named above."""
    group: Group | None
    requested: int
    available: Floats
    """By set."""


def run_checks(site: Site, set_of: Ints, sets: int) -> list[Check]:
    """The same list, in the same order, for every room. `set_of` is by row, and -1 for none."""
    groups, room = site.request.groups, site.room
    among = site.allowed & (set_of >= 0)
    bins = set_of + 1

    def summed(values: Ints | Bools) -> Floats:
        if sets == 1:
            return np.array([values.sum()], float)
        return np.bincount(bins, values, sets + 1)[1:].astype(float)

    masks = [eligibility.eligible(site.inventory, site.request, g, room, among) for g in groups]
    anyones = np.any(masks, axis=0)
    shared = max((group.least_nodes for group in groups if not group.exclusive), default=0)
    nodes = shared + sum(group.least_nodes for group in groups if group.exclusive)
    checks = [Check(NODES, None, nodes, summed(anyones))]
    for resource, amount in total(map(_least_amounts, groups)).items():
        free = np.maximum(room.free[resource], 0) * anyones
        checks.append(Check(resource, None, amount, summed(free)))
    slots = [
        eligibility.slots(group, room, mask) for group, mask in zip(groups, masks, strict=True)
    ]
    for group, count in zip(groups, slots, strict=True):
        checks.append(Check(SLOTS, group, group.least_pods, summed(count)))
        if group.pods and group.least_nodes > 1:
            checks.append(Check(NODES, group, group.least_nodes, summed(count > 0)))
    if site.request.required:
        usable = np.zeros(len(among), bool)
        usable[site.required] = np.any([count[site.required] for count in slots], axis=0)
        checks.append(Check(REQUIRED, None, len(site.request.required), summed(usable)))
    return checks


def _least_amounts(group: Group) -> Amounts:
    return (group.requests * group.least_pods).at_least(Amounts({CPU: group.total_cpu}))


def passing(checks: list[Check]) -> Bools:
    passed: Bools = np.all([check.available >= check.requested for check in checks], axis=0)
    return passed

"""Binary searches that try the likeliest answers first."""

from bisect import bisect_left
from collections.abc import Callable


def last_true(low: int, high: int, holds: Callable[[int], bool]) -> int | None:
    """The greatest number from `low` to `high` for which `holds`, given that all below it do."""
    found, probe = None, high
    while low <= high:
        if holds(probe):
            found, low = probe, probe + 1
        else:
            high = probe - 1
        probe = low if found is None else (low + high + 1) // 2
    return found


def first_true(count: int, holds: Callable[[int], bool]) -> int | None:
    """The least number below `count` for which `holds`, given that all above it do.

    It works outwards from zero, for where larger numbers cost more to try.
    """
    low = probe = 0
    while low < count:
        if holds(probe):
            return bisect_left(range(probe), True, low, key=holds)
        low, probe = probe + 1, min(3 * probe + 2, count - 1)
    return None

"""Durations as people write them: 90s, 1h30m, 7d."""

import re
from functools import lru_cache

UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}


@lru_cache(maxsize=4096)
def seconds(duration: str) -> int:
    return sum(int(n) * UNITS[unit] for n, unit in re.findall("([0-9]+)(.)", duration))


def duration(total: float) -> str:
    parts, left = [], int(total)
    for unit, size in UNITS.items():
        count, left = divmod(left, size)
        parts += [f"{count}{unit}"] * bool(count)
    return "".join(parts) or "0s"

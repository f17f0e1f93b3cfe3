"""Printing. What came from a file or the cluster is shown as text, never as markup or escapes."""

import json
import re
import sys
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from rich.console import Console
from rich.text import Text

from hpcjob_operator.api.durations import UNITS, duration

console = Console(markup=False, highlight=False, emoji=False)

_CONTROLS = re.compile(r"(\x1b\[[0-9;]*m)|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str, keep_colours: bool = False) -> str:
    return _CONTROLS.sub(
        lambda found: found[0] if keep_colours and found[1] else ascii(found[0])[1:-1], text
    )


def say(*parts: str | tuple[str, str]) -> None:
    """One line, of plain parts and (text, style) pairs."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    console.print(
        Text.assemble(*((harmless(text), style) for text, style in styled)), soft_wrap=True
    )


def warn(message: str) -> None:
    print(harmless(message), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def show_table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Aligned like kubectl's, and quick for any number of rows. On a terminal, no line wraps."""
    cells = [
        list(heads),
        *(["-" if cell is None else harmless(str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, [*widths[:-1], 0])) for row in cells]
    if console.is_terminal:
        room = max(console.width, sum(widths[:-1]) + 2 * len(widths) + 14)
        lines = [shortened(line, room) for line in lines]
    say((lines[0], "bold"))
    print("".join(f"{line}\n" for line in lines[1:]), end="", flush=True)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def span_of_time(seconds: float) -> str:
    """To two units: 3h20m."""
    whole = max(round(seconds), 0)
    finest = next((small for large, small in pairwise(UNITS.values()) if whole >= large), 1)
    return duration(whole - whole % finest)


def when(timestamp: str) -> str:
    """In local time, with the date unless it is today's."""
    local = datetime.fromisoformat(timestamp).astimezone()
    return f"{local:%H:%M:%S}" if local.date() == datetime.now().date() else f"{local:%b %d %H:%M}"

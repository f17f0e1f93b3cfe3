"""`hpcjob simulate`."""

import gzip
import io
import json
import re
import zlib
from importlib.util import find_spec
from pathlib import Path

from pydantic.alias_generators import to_camel
from rich.console import Console
from rich.progress import track

from hpcjob_cli.errors import UserError
from hpcjob_cli.files import MEBIBYTE, label, read_bytes
from hpcjob_cli.render.text import print_json, show_table, span_of_time, warn
from hpcjob_selector.queue.model import Order
from hpcjob_selector.request import MAX_PODS
from hpcjob_selector.simulate.replay import Outcome, Summary, TreeShape, replay, summarize
from hpcjob_selector.simulate.swf import Trace, TraceError, read_trace

LARGEST_TRACE = 256 * MEBIBYTE
MOST_NODES = 100_000
_GZIP = b"\x1f\x8b"
_HEADS = (
    "ORDER",
    "JOBS",
    "MEAN WAIT",
    "MAX WAIT",
    "SLOWDOWN",
    "UTILISATION",
    "EXTRA LEAVES",
    "EXTRA SPINES",
)


def run(
    path: Path,
    tree_text: str,
    cpus_per_node: int,
    orders: list[str],
    plot: Path | None,
    as_json: bool,
) -> None:
    tree = _parse_tree(tree_text)
    if plot:
        _check_plot(plot)
    trace = _read(path, min(tree.nodes, MAX_PODS), cpus_per_node)
    _report_dropped(path, trace)
    runs = {order: _replay(trace, tree, order) for order in orders}
    summaries = {order: summarize(outcomes, tree) for order, outcomes in runs.items()}
    if as_json:
        found = [_as_json(order, summary, trace) for order, summary in summaries.items()]
        print_json(found[0] if len(found) == 1 else found)
    else:
        show_table(_HEADS, [[order, *_cells(summary)] for order, summary in summaries.items()])
    if plot:
        from hpcjob_cli.render.plot import write_plot

        try:
            write_plot(plot, runs, tree, f"{path.name} on {tree_text}")
        except OSError as error:
            raise UserError(f"{plot}: {error.strerror}") from None


def _report_dropped(path: Path, trace: Trace) -> None:
    causes = ", ".join(f"{count} with {cause}" for cause, count in trace.dropped.most_common())
    if not trace.jobs:
        why = f" ({causes})" if causes else ""
        raise UserError(f"{label(path)}: it has no job that can be replayed{why}")
    if count := trace.dropped.total():
        warn(f"dropped {count} of {count + len(trace.jobs)} records: {causes}")


def _replay(trace: Trace, tree: TreeShape, order: str) -> list[Outcome]:
    outcomes, screen = replay(trace.jobs, tree, Order(order)), Console(stderr=True)
    if screen.is_terminal:
        return list(track(outcomes, order, len(trace.jobs), console=screen, transient=True))
    return list(outcomes)


def _as_json(order: str, summary: Summary, trace: Trace) -> dict[str, object]:
    figures = {to_camel(name): value for name, value in summary._asdict().items()}
    return {"order": order, **figures, "dropped": trace.dropped}


def _cells(summary: Summary) -> list[object]:
    return [
        summary.jobs,
        span_of_time(summary.mean_wait),
        span_of_time(summary.max_wait),
        f"{summary.mean_bounded_slowdown:.1f}",
        f"{summary.utilization:.1%}",
        *(f"{extra:.3f}" for extra in summary.extra_switches),
    ]


def _parse_tree(text: str) -> TreeShape:
    if not re.fullmatch(r"[1-9][0-9]{0,8}(:[1-9][0-9]{0,8}){2}", text.strip()):
        raise UserError(
            f"--tree must be NODES:PER_LEAF:LEAVES_PER_SPINE, such as 4360:32:8, not {text!r}"
        )
    tree = TreeShape(*map(int, text.split(":")))
    if tree.nodes > MOST_NODES:
        raise UserError(f"--tree may have at most {MOST_NODES:,} nodes")
    return tree


def _check_plot(path: Path) -> None:
    """Before the replay, not after it."""
    if not find_spec("matplotlib"):
        raise UserError("--plot needs matplotlib: install hpcjob with its plot extra")
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise UserError(f"{path}: there is no folder {path.parent}")


def _read(path: Path, largest_job: int, cpus_per_node: int) -> Trace:
    data = read_bytes(path, LARGEST_TRACE)
    try:
        if data.startswith(_GZIP):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST_TRACE + 1)
        if len(data) > LARGEST_TRACE:
            raise TraceError(
                f"it unpacks to more than the limit of {LARGEST_TRACE // MEBIBYTE} MiB"
            )
        lines = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace")
        return read_trace(lines, largest_job, cpus_per_node)
    except (TraceError, OSError, EOFError, zlib.error) as error:
        raise UserError(f"{label(path)}: {error}") from None

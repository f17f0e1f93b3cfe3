"""`hpcjob topology import`."""

from collections import Counter, defaultdict
from pathlib import Path

import yaml

from hpcjob_cli.errors import UserError
from hpcjob_cli.files import MEBIBYTE, label, read_text, yaml_problem
from hpcjob_cli.importers import slurm
from hpcjob_cli.importers.fabric import TopologyError
from hpcjob_cli.render.text import print_json, show_table, warn
from hpcjob_cli.target import Target
from hpcjob_operator.objects import Json
from hpcjob_operator.view.nodes import SCHEMES, SWITCH
from hpcjob_selector.node import natural_key
from hpcjob_selector.record import hostlist

LARGEST_FILE = 16 * MEBIBYTE

Labels = dict[str, dict[str, str]]


def run(path: Path, name: str | None, apply_to: Target | None, as_json: bool) -> None:
    text = read_text(path, LARGEST_FILE)
    try:
        fabric = slurm.read_yaml(text, name) if slurm.is_yaml(text) else slurm.read_conf(text)
        labels = fabric.labels()
    except TopologyError as error:
        raise UserError(f"{label(path)}: {error}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{label(path)}: {yaml_problem(error)}") from None
    if not labels:
        raise UserError(f"{label(path)}: it names no node")
    for note in fabric.notes:
        warn(f"note: {note}")
    (print_json if as_json else _show)(labels)
    if apply_to:
        _apply(apply_to, labels)


def _show(labels: Labels) -> None:
    keys = sorted({key for own in labels.values() for key in own}, reverse=True)
    by_path: defaultdict[tuple[str | None, ...], list[str]] = defaultdict(list)
    for node in sorted(labels, key=natural_key):
        by_path[tuple(map(labels[node].get, keys))].append(node)
    heads = [key.replace(SWITCH, "SWITCH-") for key in keys]
    show_table(
        [*heads, "NODES"], [[*path, hostlist.compress(nodes)] for path, nodes in by_path.items()]
    )


def _apply(target: Target, labels: Labels) -> None:
    from hpcjob_cli.cluster import session
    from hpcjob_operator.kube.client import METADATA_ONLY, Client
    from hpcjob_operator.kube.paths import NODES
    from hpcjob_operator.kube.slots import for_each

    async def label_all(client: Client) -> None:
        listed = await client.items(NODES.path(), METADATA_ONLY)
        found = _match(labels, [node["metadata"] for node in listed])

        async def label_one(name: str) -> None:
            # Levels from an earlier import go, so that no node keeps half of an old path.
            wanted = {key: labels[name].get(key) for key in SCHEMES["hpcjob"]}
            present = found[name].get("labels") or {}
            changes = {key: value for key, value in wanted.items() if present.get(key) != value}
            if changes:
                path = NODES.path(None, found[name]["name"])
                await client.call("PATCH", path, {"metadata": {"labels": changes}})

        await for_each(found, label_one)
        warn(f"labelled {len(found)} of {len(labels)} nodes")
        if absent := hostlist.compress(name for name in labels if name not in found):
            if not found:
                raise UserError(f"the cluster has none of these nodes: {absent}")
            warn(f"the cluster lacks: {absent}")

    session(target, label_all)


def _match(labels: Labels, nodes: list[Json]) -> dict[str, Json]:
    """Slurm knows nodes by their short names, and Kubernetes often by their full ones."""
    shorts = Counter(node["name"].partition(".")[0] for node in nodes)
    known = {short: node for node in nodes if shorts[short := node["name"].partition(".")[0]] == 1}
    known |= {node["name"]: node for node in nodes}
    return {name: known[name] for name in labels if name in known}

"""The nodes, each with a row in every array, and what is derived from their facts alone."""

from collections.abc import Iterable

import numpy as np

from hpcjob_selector.arrays import Bools, Ints
from hpcjob_selector.node import Node, Rule, Shape, natural_key
from hpcjob_selector.request import Partition
from hpcjob_selector.room import Columns
from hpcjob_selector.topology import Topology

CACHED_RULES = 512


class Inventory:
    """A name keeps its row while its node exists, and for as long as the ledger needs it."""

    def __init__(self) -> None:
        self.row_of: dict[str, int] = {}
        self.names: list[str] = []
        self.nodes: list[Node | None] = []
        self.layouts: list[Shape] = []
        self.allocatable = Columns(0)
        self._spare_rows: list[int] = []
        self._masks: dict[Rule, Bools] = {}
        self._topologies: dict[Partition, Topology] = {}
        self._sort_keys: dict[int, tuple[str, str]] = {}
        self._in_name_order: Ints | None = None

    @property
    def size(self) -> int:
        return len(self.nodes)

    @property
    def full(self) -> bool:
        return not self._spare_rows

    def get(self, name: str) -> Node | None:
        row = self.row_of.get(name)
        return None if row is None else self.nodes[row]

    def rows_of(self, names: Iterable[str]) -> Ints:
        return np.array([self.row_of[name] for name in names], np.int64)

    def make_room(self, charged: Ints) -> None:
        """Takes back the rows of departed nodes that nothing is charged to, or else adds rows."""
        for name, row in list(self.row_of.items()):
            if self.nodes[row] is None and not charged[row]:
                self._spare_rows.append(self.row_of.pop(name))
        if len(self._spare_rows) <= self.size // 16:
            extra = max(64, self.size // 8)
            self._spare_rows += reversed(range(self.size, self.size + extra))
            self.nodes += [None] * extra
            self.names += [""] * extra
            self.layouts += [Shape()] * extra
            self.allocatable = self.allocatable.resized(self.size)
            self._masks.clear()
            self._topologies.clear()

    def add_row(self, name: str) -> int:
        row = self.row_of[name] = self._spare_rows.pop()
        self.names[row], self._sort_keys[row] = name, natural_key(name)
        return row

    def put(self, row: int, node: Node | None) -> None:
        old, self.nodes[row] = self.nodes[row], node
        for signed, sign in ((old, -1), (node, 1)):
            for resource, amount in signed.allocatable.items() if signed else ():
                self.allocatable.add(resource, row, sign * amount)
        if node:
            self.layouts[row] = node.layout()
        for rule, mask in self._masks.items():
            mask[row] = node is not None and rule.accepts(node)
        if not (old and node):
            self._in_name_order = None
        if not (old and node and _wiring(old) == _wiring(node)):
            self._topologies.clear()

    def mask(self, rule: Rule) -> Bools:
        """The rows whose nodes pass. Not to be changed: it is kept, and kept up to date."""
        mask = self._masks.pop(rule, None)
        if mask is None:
            passed = (node is not None and rule.accepts(node) for node in self.nodes)
            mask = np.fromiter(passed, bool, self.size)
            if len(self._masks) >= CACHED_RULES:
                del self._masks[next(iter(self._masks))]
        self._masks[rule] = mask
        return mask

    def names_in_order(self, rows: Ints) -> list[str]:
        return [self.names[row] for row in self._by_name(rows.tolist())]

    def _by_name(self, rows: Iterable[int]) -> list[int]:
        return sorted(rows, key=self._sort_keys.__getitem__)

    def _rows_in_name_order(self) -> Ints:
        if self._in_name_order is None:
            present = (row for row, node in enumerate(self.nodes) if node)
            self._in_name_order = np.array(self._by_name(present), np.int64)
        return self._in_name_order

    def topology(self, partition: Partition) -> Topology:
        if partition not in self._topologies:
            rows = self._rows_in_name_order()
            for rule in partition.rules:
                rows = rows[self.mask(rule)[rows]]
            nodes = [node for row in rows.tolist() if (node := self.nodes[row])]
            self._topologies[partition] = Topology(partition, nodes, rows, self.size)
        return self._topologies[partition]


def _wiring(node: Node) -> object:
    return node.labels, node.switches, node.zone

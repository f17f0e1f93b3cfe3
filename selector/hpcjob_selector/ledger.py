"""The one account of what every node has and what is taken from it.

Invariant: free = allocatable - bookings - pods, where a pod of a booked gang counts only for what
it takes beyond its booking. A repeated event changes nothing, and events commute: a pod may arrive
before its node, and outlive both its node and its booking.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from hpcjob_selector.amounts import PODS, Amounts
from hpcjob_selector.arrays import NO_ROWS, Ints
from hpcjob_selector.booking import Booking, charge_bookings
from hpcjob_selector.inventory import Inventory
from hpcjob_selector.node import Node
from hpcjob_selector.placement import Placement, Seat, Share
from hpcjob_selector.record.ports import DEFAULT_RANGE, HostPort, PortTable, reserved_ports
from hpcjob_selector.room import Columns, Room, padded


@dataclass(frozen=True, slots=True)
class Membership:
    """What makes a pod one of ours."""

    gang: str
    """The key that its gang is, or was, booked under."""
    group: str
    ordinal: int
    exclusive: bool


@dataclass(frozen=True, slots=True)
class Pod:
    """Anything that takes room on a node, ours or not."""

    node: str
    requests: Amounts
    host_ports: frozenset[HostPort] = frozenset()
    member: Membership | None = None


class Ledger:
    def __init__(self, nodes: Iterable[Node] = (), ports: range = DEFAULT_RANGE) -> None:
        self.inventory = Inventory()
        self.room = Room(Columns(0), NO_ROWS, NO_ROWS, PortTable(ports))
        self.bookings: dict[str, Booking] = {}
        self.without_jobs = Columns(0)
        """What would be free if no HPCJob were there."""
        self.freed: set[int] = set()
        """Rows on which something happened that could let a job start. The planner clears it."""
        self.node_changes = 0
        """Counts the changes that could let a job fit that never did."""
        self._booked = self.room.copy()
        """The bookings alone, charged to nodes that have nothing."""
        self._pods: dict[Hashable, Pod] = {}
        self._members: dict[str, dict[Hashable, Pod]] = {}
        self._uncovered: set[str] = set()
        """The gangs with a pod that takes, or once took, something that no booking holds."""
        self._charges = NO_ROWS
        self._shared_cores: defaultdict[int, dict[str, int]] = defaultdict(dict)
        for node in nodes:
            self.set_node(node)

    def set_node(self, node: Node) -> None:
        if self.inventory.get(node.name) != node:
            self._replace_node(self._row(node.name), node)

    def remove_node(self, name: str) -> None:
        if self.inventory.get(name):
            self._replace_node(self._row(name), None)

    def set_pod(self, key: Hashable, pod: Pod) -> None:
        if self._pods.get(key) == pod:
            return
        self.remove_pod(key)
        self._pods[key] = pod
        self._claim_row(pod.node)
        if pod.member:
            self._members.setdefault(pod.member.gang, {})[key] = pod
        self._charge_stranger(pod, 1)
        if self._charge_pod(self.room, pod, 1) and pod.member:
            self._uncovered.add(pod.member.gang)

    def remove_pod(self, key: Hashable) -> None:
        if not (pod := self._pods.pop(key, None)):
            return
        self._charges[self._row(pod.node)] -= 1
        if pod.member:
            del self._members[pod.member.gang][key]
            if not self._members[pod.member.gang]:
                del self._members[pod.member.gang]
                self._uncovered.discard(pod.member.gang)
        self._charge_stranger(pod, -1)
        if self._charge_pod(self.room, pod, -1):
            self.freed.add(self._row(pod.node))

    def book(self, gang: str, placement: Placement) -> None:
        """Holds the placement's resources until `release`. It replaces the gang's last booking."""
        self.release(gang)
        booking = Booking(placement, self._claim_rows(placement.nodes))
        with self._recharging(gang):
            self.bookings[gang] = booking
        charge_bookings(self._booked, [booking], 1)
        for position, cores in placement.shared_cores.items():
            self._shared_cores[int(booking.rows[position])][gang] = cores

    def release(self, gang: str) -> None:
        """Ends the booking. The gang's pods, while they last, are charged in its place."""
        if not (booking := self.bookings.get(gang)):
            return
        with self._recharging(gang):
            del self.bookings[gang]
        charge_bookings(self._booked, [booking], -1)
        self._charges[booking.rows] -= 1
        for row in booking.rows[list(booking.placement.shared_cores)].tolist():
            del self._shared_cores[row][gang]
            if not self._shared_cores[row]:
                del self._shared_cores[row]
        self.freed.update(booking.rows.tolist())

    def conflicts(self, placement: Placement) -> bool:
        """Whether a placement made elsewhere takes what a booking here holds."""
        return any(
            self._clashes(placement, share, entry)
            for share in placement.shares
            for entry in range(len(share.positions))
        )

    def cores_taken(self, row: int) -> int:
        return reduce(or_, self._shared_cores.get(row, {}).values(), 0)

    def ideal_room(self) -> Room:
        """The cluster with nothing running and nothing out of order."""
        nobody, ports = padded(NO_ROWS, self.inventory.size), PortTable(self.room.ports.reservable)
        return Room(self.inventory.allocatable, nobody, nobody.copy(), ports, ideal=True)

    def leaving(self) -> list[str]:
        """The gangs that are released, but whose pods are still there."""
        return [gang for gang in self._members if gang not in self.bookings]

    def charge_gangs(self, room: Room, gangs: Collection[str], step: int) -> None:
        """Puts all that the gangs hold into a copy of the room (`step` 1), or takes it out (-1)."""
        charge_bookings(room, [self.bookings[g] for g in gangs if g in self.bookings], step)
        for gang in self._uncovered.intersection(gangs):
            for pod in self._members[gang].values():
                self._charge_pod(room, pod, step)

    def _clashes(self, placement: Placement, share: Share, entry: int) -> bool:
        booked, position = self._booked, int(share.positions[entry])
        row = self.inventory.row_of.get(placement.nodes[position])
        if row is None or not booked.tenants[row]:
            return False
        left = {r: self.inventory.allocatable[r][row] + booked.free[r][row] for r in share.held}
        ports = [*share.host_ports, *reserved_ports(placement.ports)]
        return bool(
            share.exclusive
            or booked.owners[row]
            or placement.shared_cores[position] & self.cores_taken(row)
            or row in booked.ports.rows_clashing(ports)
            or any(held[entry] > left[resource] for resource, held in share.held.items())
        )

    @contextmanager
    def _recharging(self, gang: str) -> Iterator[None]:
        self.charge_gangs(self.room, [gang], -1)
        self._uncovered.discard(gang)
        yield
        self.charge_gangs(self.room, [gang], 1)
        for pod in self._members.get(gang, {}).values():
            if self._charge_pod(self.room, pod, 1):
                self._uncovered.add(gang)

    def _charge_pod(self, room: Room, pod: Pod, step: int) -> bool:
        """Returns whether it made any difference."""
        row = self.inventory.row_of[pod.node]
        room.ports.count(pod.host_ports, [row], step)
        if seat := self._seat(pod):
            taken = pod.requests.beyond(seat.share.held_per_pod(seat.entry))
        else:
            taken = Amounts({**pod.requests, PODS: 1})
            if pod.member:
                room.tenants[row] += step
                room.owners[row] += step * pod.member.exclusive
        for resource, amount in taken.items():
            room.free.add(resource, row, -step * amount)
        return bool(taken or pod.host_ports)

    def _charge_stranger(self, pod: Pod, step: int) -> None:
        for resource, amount in () if pod.member else (*pod.requests.items(), (PODS, 1)):
            self.without_jobs.add(resource, self.inventory.row_of[pod.node], -step * amount)

    def _seat(self, pod: Pod) -> Seat | None:
        if not (pod.member and (booking := self.bookings.get(pod.member.gang))):
            return None
        seat = booking.seats.get((pod.member.group, pod.member.ordinal))
        return seat if seat and seat.node == pod.node else None

    def _replace_node(self, row: int, node: Node | None) -> None:
        for signed, sign in ((self.inventory.nodes[row], -1), (node, 1)):
            for resource, amount in signed.allocatable.items() if signed else ():
                self.room.free.add(resource, row, sign * amount)
                self.without_jobs.add(resource, row, sign * amount)
        self.inventory.put(row, node)
        self.freed.add(row)
        self.node_changes += 1

    def _claim_rows(self, names: list[str]) -> Ints:
        try:
            rows = self.inventory.rows_of(names)
        except KeyError:
            # One at a time, so that making room for one name cannot take back another's row.
            return np.array([self._claim_row(name) for name in names])
        self._charges[rows] += 1
        return rows

    def _claim_row(self, name: str) -> int:
        row = self._row(name)
        self._charges[row] += 1
        return row

    def _row(self, name: str) -> int:
        if (row := self.inventory.row_of.get(name)) is not None:
            return row
        if self.inventory.full:
            self.inventory.make_room(self._charges)
            self.room = self.room.copy(self.inventory.size)
            self._booked = self._booked.copy(self.inventory.size)
            self.without_jobs = self.without_jobs.resized(self.inventory.size)
            self._charges = padded(self._charges, self.inventory.size)
        return self.inventory.add_row(name)

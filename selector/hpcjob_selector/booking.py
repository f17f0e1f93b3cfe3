"""A placement that is charged to the ledger's rows."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hpcjob_selector.amounts import PODS
from hpcjob_selector.arrays import Ints
from hpcjob_selector.placement import Placement, Seat
from hpcjob_selector.record.ports import reserved_ports
from hpcjob_selector.room import Room


@dataclass(frozen=True, eq=False)
class Booking:
    placement: Placement
    rows: Ints
    """The rows of `placement.nodes`."""

    @cached_property
    def seats(self) -> dict[tuple[str, int], Seat]:
        return {(seat.share.name, seat.ordinal): seat for seat in self.placement.seats()}


def charge_bookings(room: Room, bookings: list[Booking], step: int) -> None:
    """A forecast charges thousands, so the arithmetic is done for all of them at once."""
    owned: list[Ints] = []
    taken: defaultdict[str, tuple[list[Ints], list[Ints]]] = defaultdict(lambda: ([], []))
    for booking in bookings:
        if ports := booking.placement.ports:
            room.ports.count(reserved_ports(ports), booking.rows.tolist(), step)
        for share in booking.placement.shares:
            rows = booking.rows[share.positions]
            for resource, held in (*share.held.items(), (PODS, share.pods)):
                taken[resource][0].append(rows)
                taken[resource][1].append(held)
            if share.exclusive:
                owned.append(rows)
            if share.host_ports:
                room.ports.count(share.host_ports, rows.tolist(), step)
    for resource, (where, amounts) in taken.items():
        column = room.free[resource] = room.free[resource]
        np.add.at(column, np.concatenate(where), -step * np.concatenate(amounts))
    for counts, where in ((room.tenants, [b.rows for b in bookings]), (room.owners, owned)):
        if where:
            np.add.at(counts, np.concatenate(where), step)

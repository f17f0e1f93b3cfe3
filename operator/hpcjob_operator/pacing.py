"""Long loops that share the event loop with the Lease, the probes and every start."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

Item = TypeVar("Item")

BETWEEN_PAUSES = 50


async def paced(items: Iterable[Item]) -> AsyncIterator[Item]:
    for number, item in enumerate(items, 1):
        yield item
        if number % BETWEEN_PAUSES == 0:
            await asyncio.sleep(0)

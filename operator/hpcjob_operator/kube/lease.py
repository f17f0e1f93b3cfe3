"""Leader election on a Lease. The client's own elector has no time-outs and trusts wall clocks.

A rival takes over once the Lease has not changed for DURATION on its own clock. The holder stops
writing RENEW_DEADLINE after it *began* its last renewal, which is always sooner.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from time import monotonic

from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import LEASES
from hpcjob_operator.kube.slots import Urgency
from hpcjob_operator.objects import Json

log = logging.getLogger(__name__)

NAME = "hpcjob"
DURATION = 15
RENEW_DEADLINE = 12
RENEW_EVERY = 2
LOOK_EVERY = 0.5
REQUEST_TIMEOUT = 3


class LeaseLostError(BaseException):
    """Not an `Exception`, so that no handler for one job's troubles can swallow it."""


class Lease:
    def __init__(self, client: Client, namespace: str, identity: str) -> None:
        self._client, self._namespace, self._identity = client, namespace, identity
        self._lease: Json = {}
        self._valid_until = -inf

    def check(self) -> None:
        if monotonic() >= self._valid_until:
            raise LeaseLostError("the Lease was not renewed in time")

    async def acquire(self, on_standby: Callable[[], None]) -> None:
        seen, expires = None, inf
        while True:
            try:
                await self._read()
                spec = self._lease["spec"]
                if spec != seen:
                    seen, expires = spec, monotonic() + spec.get("leaseDurationSeconds", DURATION)
                vacant = spec.get("holderIdentity") in (None, "", self._identity)
                if vacant or monotonic() > expires:
                    transitions = spec.get("leaseTransitions", 0) + 1
                    return await self._renew(acquireTime=_now(), leaseTransitions=transitions)
                on_standby()
            except ApiError as error:
                if not error.conflict:
                    log.warning("cannot take the Lease", extra={"error": error})
            await asyncio.sleep(LOOK_EVERY)

    async def keep(self) -> None:
        pause: float = RENEW_EVERY
        while True:
            await asyncio.sleep(pause)
            self.check()
            try:
                if pause != RENEW_EVERY:
                    # The renewal that seemed to fail may have gone through.
                    await self._read()
                    if self._lease["spec"].get("holderIdentity") not in (self._identity, None):
                        self._valid_until = -inf
                        self.check()
                await self._renew()
                pause = RENEW_EVERY
            except ApiError as error:
                log.warning("cannot renew the Lease", extra={"error": error})
                pause = LOOK_EVERY

    async def release(self) -> None:
        """Lets the standby take over at once."""
        if monotonic() < self._valid_until:
            self._valid_until = -inf
            with suppress(ApiError):
                await self._read()
                if self._lease["spec"].get("holderIdentity") == self._identity:
                    await self._write(holderIdentity="")

    async def _read(self) -> None:
        try:
            self._lease = {"spec": {}} | await self._call("GET", NAME)
        except ApiError as error:
            if not error.not_found:
                raise
            self._lease = {"metadata": {"name": NAME}, "spec": {}}

    async def _renew(self, **fields: object) -> None:
        began = monotonic()
        await self._write(
            holderIdentity=self._identity, leaseDurationSeconds=DURATION, renewTime=_now(), **fields
        )
        self._valid_until = began + RENEW_DEADLINE

    async def _write(self, **fields: object) -> None:
        body = {**self._lease, "spec": {**self._lease["spec"], **fields}}
        exists = "resourceVersion" in body["metadata"]
        self._lease = await (
            self._call("PUT", NAME, body=body) if exists else self._call("POST", body=body)
        )

    async def _call(self, method: str, *name: str, body: Json | None = None) -> Json:
        path = LEASES.path(self._namespace, *name)
        return await self._client.call(
            method, path, body, urgency=Urgency.NEVER_WAITS, timeout=REQUEST_TIMEOUT, retry=False
        )


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

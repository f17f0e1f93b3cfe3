"""The operator's process: serves metrics and health, waits for the Lease, leads, and stops."""

import asyncio
import logging
import secrets
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvloop
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pythonjsonlogger.json import JsonFormatter

from hpcjob_operator import metrics
from hpcjob_operator.jobs.ids import StateError
from hpcjob_operator.kube.client import Client, until_answered
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.lease import Lease, LeaseLostError
from hpcjob_operator.kube.paths import JOBS, PARTITIONS, QUERIES, RESERVATIONS
from hpcjob_operator.leader import Leader
from hpcjob_operator.settings import Settings

log = logging.getLogger(__name__)

CRD_PATIENCE = 10
"""Helm creates the CRDs and the operator's pod together."""


class _StopError(Exception):
    pass


def run(settings: Settings) -> int:
    """Returns the exit status."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            "%(levelname)s %(name)s %(message)s",
            rename_fields={"levelname": "level"},
            timestamp="time",
        )
    )
    logging.basicConfig(level=settings.log_level, handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("kopf").setLevel(logging.WARNING)
    return uvloop.run(_Process(settings).run())


class _Process:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stop = asyncio.Event()
        self._ready = False

    async def run(self) -> int:
        settings = self._settings
        self._catch_signals()
        async with Client(settings.kubeconfig, settings.context) as client, self._serving():
            client.on_error = _count_error
            namespace = settings.namespace or client.namespace
            lease = Lease(client, namespace, f"{socket.gethostname()}-{secrets.token_hex(4)}")
            status = 0
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._until_stopped())
                    await self._lead(client, lease, namespace, tasks)
            except* _StopError:
                log.info("stopping")
            except* (LeaseLostError, ApiError, StateError) as errors:
                log.error("cannot go on", extra={"error": errors.exceptions[0]})
                status = 1
            except* Exception as errors:
                log.error("cannot go on", exc_info=errors.exceptions[0])
                status = 1
            finally:
                await lease.release()
            return status

    async def _lead(
        self, client: Client, lease: Lease, namespace: str, tasks: asyncio.TaskGroup
    ) -> None:
        await _check_installation(client)
        if self._settings.leader_election:
            await lease.acquire(on_standby=self._become_ready)
            client.before_write = lease.check
            tasks.create_task(lease.keep())
        await Leader(client, self._settings, namespace, tasks).take_over(self._catch_signals)
        metrics.LEADER.set(1)
        self._become_ready()

    def _become_ready(self) -> None:
        self._ready = True

    def _catch_signals(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)

    async def _until_stopped(self) -> None:
        await self._stop.wait()
        raise _StopError

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[None]:
        """On the scheduling loop itself, so that a loop that hangs fails its probes."""

        async def scrape(_: web.Request) -> web.Response:
            body = generate_latest(metrics.REGISTRY)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

        async def healthy(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def ready(request: web.Request) -> web.Response:
            if not self._ready:
                return web.Response(status=503, text="starting\n")
            return await healthy(request)

        app = web.Application()
        app.add_routes(
            [web.get("/metrics", scrape), web.get("/healthz", healthy), web.get("/readyz", ready)]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            if self._settings.metrics_address:
                await web.TCPSite(runner, *self._settings.metrics_address).start()
            yield
        finally:
            await runner.cleanup()


def _count_error(method: str, error: ApiError) -> None:
    metrics.API_ERRORS.labels(method, error.code).inc()


async def _check_installation(client: Client) -> None:
    async def look() -> None:
        for resource in (JOBS, PARTITIONS, RESERVATIONS, QUERIES):
            await client.call("GET", resource.path(), limit=1)

    for tries_left in reversed(range(CRD_PATIENCE * 2)):
        try:
            return await until_answered(look)
        except ApiError as error:
            if not tries_left:
                advice = ": install the chart, or apply crds/" if error.not_found else ""
                raise ApiError(error.code, f"cannot list hpcjob's kinds: {error}{advice}") from None
            await asyncio.sleep(0.5)
    return None

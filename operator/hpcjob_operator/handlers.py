"""Follows our own kinds through kopf, with handlers that write nothing.

kopf says neither when its list is complete nor what was deleted while its watch was broken. So our
own list is the barrier at start-up, and is repeated to find what has vanished.
"""

import asyncio
import logging
from collections.abc import Callable, Collection
from itertools import cycle
from typing import Any, NamedTuple, cast

import kopf

from hpcjob_operator.kube.client import METADATA_ONLY, Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import Resource
from hpcjob_operator.kube.watch import Receiver, by_name
from hpcjob_operator.objects import SCHEDULER_NAME, Json

log = logging.getLogger(__name__)

RELIST_EVERY = 5
RELIST_EVERY_PER_OBJECT = 0.01
RELIST_AFTER_GAP = 0.5
KOPF_PAGE = 100
"""kopf gives each object of a page a task and several copies, all at once."""
RESTART_AFTER = 0.5
LOOK_EVERY = 0.1
STARTUP_LOOKS = 300


class _Known(NamedTuple):
    version: int
    key: str


class OwnKind:
    """Passes on each version of an object once, and never an older one after a newer."""

    def __init__(
        self, client: Client, resource: Resource, receiver: Receiver, after: Callable[[], None]
    ) -> None:
        self.resource = resource
        self._client, self._receiver, self._after = client, receiver, after
        self._known: dict[str, _Known] = {}
        self.gap = asyncio.Event()

    async def list_all(self) -> None:
        async for page in self._client.pages(self.resource.path()):
            for obj in page["items"]:
                self._put(obj)

    async def on_event(self, event: kopf.RawEvent, **_: Any) -> None:
        obj: Json = dict(event["object"])
        if event["type"] == "DELETED":
            self._drop(obj["metadata"]["uid"])
        else:
            self._put(obj)
        if event["type"] is None:
            self.gap.set()
        self._after()

    async def keep_listing(self) -> None:
        while True:
            try:
                async with asyncio.timeout(
                    RELIST_EVERY + RELIST_EVERY_PER_OBJECT * len(self._known)
                ):
                    await self.gap.wait()
                # kopf is replaying a list. Let it finish.
                while self.gap.is_set():
                    self.gap.clear()
                    await asyncio.sleep(RELIST_AFTER_GAP)
            except TimeoutError:
                pass
            try:
                await self._drop_vanished()
            except ApiError as error:
                log.warning("cannot list", extra={"kind": self.resource.plural, "error": error})
                self.gap.set()

    async def _drop_vanished(self) -> None:
        present: set[str] = set()
        async for page in self._client.pages(self.resource.path(), METADATA_ONLY):
            present.update(item["metadata"]["uid"] for item in page["items"] or ())
        complete_up_to = int(page["metadata"]["resourceVersion"])
        for uid, known in list(self._known.items()):
            if uid not in present and known.version <= complete_up_to:
                self._drop(uid)
        self._after()

    def _put(self, obj: Json) -> None:
        uid, version = obj["metadata"]["uid"], int(obj["metadata"]["resourceVersion"])
        if uid not in self._known or version > self._known[uid].version:
            self._known[uid] = _Known(version, self._receiver.key(obj))
            self._receiver.take(self.resource, obj)

    def _drop(self, uid: str) -> None:
        if not (known := self._known.pop(uid, None)):
            return
        namesakes = (other for other in self._known.values() if other.key == known.key)
        made_anew = self._receiver.key is by_name and any(namesakes)
        if not made_anew:
            self._receiver.drop(known.key)


async def run_kopf(client: Client, kinds: list[OwnKind], on_start: Callable[[], None]) -> None:
    """Starts kopf again whenever any part of it has ended.

    Left to itself, it carries on deaf after a watch fails, and when it does stop, it cancels every
    task that was created since it started, ours included.
    """
    while True:
        tasks = await kopf.spawn_tasks(
            registry=_registry(client, kinds),
            settings=_settings(),
            clusterwide=True,
            standalone=True,
            # Else it looks its user up, and the image's has no name.
            identity=cast(Any, SCHEDULER_NAME),
        )
        try:
            on_start()
            await _until_broken(tasks, len(kinds))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        log.warning("restarting the watches of our own kinds")
        for kind in kinds:
            kind.gap.set()
        await asyncio.sleep(RESTART_AFTER)


async def _until_broken(tasks: Collection[asyncio.Task[Any]], kinds: int) -> None:
    for _look in range(STARTUP_LOOKS):
        watchers = [
            task for task in asyncio.all_tasks() if task.get_name().startswith("watcher for")
        ]
        complete = len(watchers) == kinds
        timeout = None if complete else LOOK_EVERY
        done, _ = await asyncio.wait(
            [*tasks, *watchers], timeout=timeout, return_when=asyncio.FIRST_COMPLETED
        )
        if done:
            return


def _registry(client: Client, kinds: list[OwnKind]) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    for kind in kinds:
        kopf.on.event(*kind.resource, registry=registry, id=kind.resource.plural)(kind.on_event)

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        await client.log_in()
        configuration = client.configuration
        scheme, token = (await client.token() or "").partition(" ")[::2]
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
            scheme=scheme or None,
            token=token or None,
            proxy_url=configuration.proxy,
        )

    return registry


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """Spares kopf from copying each object for a comparison that event handlers never get."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.process.ultimate_exiting_timeout = None
    settings.watching.chunk_size = KOPF_PAGE
    settings.queueing.idle_timeout = 0.05
    settings.queueing.exit_timeout = 0
    settings.networking.error_backoffs = cycle([0.2, 0.5, 1])
    return settings

"""Keeps a receiver up to date with one kind of object, deletions during gaps included."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

import orjson

from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import Resource
from hpcjob_operator.objects import Json

log = logging.getLogger(__name__)

WATCH_SECONDS = 240
LONGEST_PAUSE = 2


def by_name(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def by_uid(obj: Json) -> str:
    return str(obj["metadata"]["uid"])


class Receiver(NamedTuple):
    put: Callable[[Json], None]
    drop: Callable[[str], None]
    key: Callable[[Json], str] = by_name

    def take(self, resource: Resource, obj: Json) -> None:
        try:
            self.put(obj)
        except Exception:
            # One object that we cannot read must not hide all the others.
            log.exception("skipped", extra={"kind": resource.plural, "object": by_name(obj)})


class Watch:
    def __init__(
        self, client: Client, resource: Resource, receiver: Receiver, after: Callable[[], None]
    ) -> None:
        """`after` is called once for each batch of changes."""
        self._client, self._resource = client, resource
        self._receiver, self._after = receiver, after
        self._known: set[str] = set()
        self._version: str | None = None
        self.listed = asyncio.Event()

    async def run(self) -> None:
        pause = 0.05
        while True:
            try:
                await (self._follow(self._version) if self._version else self._list())
                pause = 0.05
            except ApiError as error:
                if error.code == HTTPStatus.GONE or "Too large resource version" in error.message:
                    self._version = None
                else:
                    log.warning(
                        "watch broke", extra={"kind": self._resource.plural, "error": error}
                    )
                await asyncio.sleep(max(pause, error.retry_after))
                pause = min(pause * 2, LONGEST_PAUSE)

    async def _list(self) -> None:
        present: set[str] = set()
        async for page in self._client.pages(self._resource.path()):
            for obj in page["items"] or ():
                present.add(self._put(obj))
        for key in self._known - present:
            self._receiver.drop(key)
        self._known, self._version = present, page["metadata"]["resourceVersion"]
        self.listed.set()
        self._after()

    async def _follow(self, version: str) -> None:
        async for lines in self._client.lines(
            self._resource.path(),
            silence=WATCH_SECONDS + 10,
            watch="true",
            resourceVersion=version,
            allowWatchBookmarks="true",
            timeoutSeconds=WATCH_SECONDS,
        ):
            for event in map(orjson.loads, lines):
                self._apply(event["type"], event["object"])
            self._after()

    def _apply(self, kind: str, obj: Json) -> None:
        if kind == "ERROR":
            raise ApiError(obj["code"], obj["message"])
        if kind == "DELETED":
            self._known.discard(key := self._receiver.key(obj))
            self._receiver.drop(key)
        elif kind != "BOOKMARK":
            self._put(obj)
        self._version = obj["metadata"]["resourceVersion"]

    def _put(self, obj: Json) -> str:
        self._known.add(key := self._receiver.key(obj))
        self._receiver.take(self._resource, obj)
        return key

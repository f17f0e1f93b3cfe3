"""Requests as plain JSON. The official client supplies credentials and TLS; its models would cost
ten times the CPU, drop fields that they do not know, and fail on the reply to a Binding.

Every request is retried, so each write must be safe to repeat: ours name their object, or carry a
precondition, and their callers expect a conflict with themselves.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson
import yaml
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from yarl import URL

from hpcjob_operator.kube.errors import UNREACHABLE, ApiError, ConfigError
from hpcjob_operator.kube.slots import Slots, Urgency
from hpcjob_operator.objects import Json

log = logging.getLogger(__name__)

METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
PAGE = 500
TIMEOUT = 40
RETRY_DELAYS = (0.05, 0.2, 0.5, 1)
LONGEST_RETRY_AFTER = 32
KEEP_ALIVE = 80
"""Just short of the API server's 90 seconds, so that few gangs wait for TLS handshakes."""
READ_BUFFER = 1 << 21

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)


class Client:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
        self._context = context
        self._slots = Slots()
        self.configuration: Any = Configuration()
        self.namespace = "default"
        self.before_write: Callable[[], None] = lambda: None
        self.on_error: Callable[[str, ApiError], None] = lambda method, error: None

    async def __aenter__(self) -> Self:
        await self.log_in()
        server = urlsplit(self.configuration.host)
        if not self.configuration.proxy and not proxy_bypass(server.hostname):
            self.configuration.proxy = getproxies().get(server.scheme)
        tls = RESTClientObject(self.configuration).ssl_context
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=KEEP_ALIVE),
            proxy=self.configuration.proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=READ_BUFFER,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def log_in(self) -> None:
        try:
            if not self._kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
                self._log_in_as_pod()
            else:
                loader = await config.load_kube_config(
                    self._kubeconfig, self._context, self.configuration, persist_config=False
                )
                self.namespace = loader.current_context["context"].get("namespace") or "default"
        except (config.ConfigException, OSError, TypeError, ValueError, yaml.YAMLError) as error:
            source = self._kubeconfig or "~/.kube/config"
            raise ConfigError(f"no cluster to talk to: {source}: {error}") from None

    def _log_in_as_pod(self) -> None:
        config.load_incluster_config(self.configuration)
        self.namespace = _OWN_NAMESPACE.read_text().strip()

    async def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        urgency: Urgency = Urgency.NORMAL,
        accept: str = "application/json",
        timeout: float = TIMEOUT,  # noqa: ASYNC109 - for each try, not for the call
        retry: bool = True,
        **query: str | int,
    ) -> Json:
        delays, limit = list(RETRY_DELAYS) if retry else [], aiohttp.ClientTimeout(timeout)
        while True:
            give_back = await self._slots.take(urgency)
            try:
                if method != "GET" and urgency is not Urgency.NEVER_WAITS:
                    self.before_write()
                async with self._send(method, path, body, accept, limit, query) as reply:
                    parsed: Json = orjson.loads(await reply.read())
                    return parsed
            except ApiError as error:
                # Concurrent creates can lose a race for a ResourceQuota's status.
                raced = error.conflict and "resourcequotas" in error.message
                if not delays or not (error.outage or error.code == 500 or raced):
                    raise
                delay = max(delays.pop(0), error.retry_after)
            finally:
                give_back()
            await asyncio.sleep(min(delay, LONGEST_RETRY_AFTER))

    async def find(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except ApiError as error:
            if error.not_found:
                return None
            raise

    async def ensure(self, path: str, body: Json) -> bool:
        """Creates the object. False if one of that name exists."""
        try:
            await self.call("POST", path, body)
        except ApiError as error:
            if error.exists:
                return False
            raise
        return True

    async def delete(self, path: str, uid: str) -> None:
        """Spares a later object of the same name. One that is gone already is no error."""
        try:
            await self.call("DELETE", path, {"preconditions": {"uid": uid}})
        except ApiError as error:
            if not (error.not_found or error.conflict):
                raise

    async def pages(
        self, path: str, accept: str = "application/json", **query: str
    ) -> AsyncIterator[Json]:
        """A list in pieces, which bounds both the memory and the stalls of the event loop."""
        more: Json = query
        while True:
            page = await self.call("GET", path, accept=accept, limit=PAGE, **more)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            more = {**query, "continue": token}
            more.pop("resourceVersion", None)  # The token has its own.

    async def items(self, path: str, accept: str = "application/json", **query: str) -> list[Json]:
        return [
            item async for page in self.pages(path, accept, **query) for item in page["items"] or ()
        ]

    async def lines(
        self, path: str, silence: float, **query: str | int
    ) -> AsyncIterator[list[bytes]]:
        """A streamed reply's lines, in the batches in which they arrive."""
        timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT, sock_read=silence or None)
        async with self._send("GET", path, None, "application/json, */*", timeout, query) as reply:
            rest = b""
            async for chunk in reply.content.iter_any():
                *whole, rest = (rest + chunk).split(b"\n")
                yield whole
            if rest and "watch" not in query:  # Half an event is no use; half a line of log is.
                yield [rest]

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        body: Json | None,
        accept: str,
        timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109 - aiohttp's own
        query: Json,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"Accept": accept, "User-Agent": "hpcjob", "Content-Type": _format(method, path)}
        if token := await self.token():
            headers["Authorization"] = token
        url = self.configuration.host.rstrip("/") + path + (f"?{urlencode(query)}" if query else "")
        try:
            try:
                async with self._session.request(
                    method,
                    URL(url, encoded=True),
                    data=_encoded(body),
                    headers=headers,
                    timeout=timeout,
                    server_hostname=self.configuration.tls_server_name,
                ) as reply:
                    if reply.status >= 400:
                        raise await self._refusal(reply)
                    yield reply
            except _NETWORK_ERRORS as error:
                cause = str(error) or "no reply in time"
                raise ApiError(
                    UNREACHABLE, f"cannot reach {self.configuration.host}: {cause}"
                ) from None
        except ApiError as error:
            self.on_error(method, error)
            raise

    async def token(self) -> str | None:
        """The value of the Authorization header."""
        token: str | None = await self.configuration.get_api_key_with_prefix("BearerToken")
        return token

    async def _refusal(self, reply: aiohttp.ClientResponse) -> ApiError:
        error = ApiError.from_reply(reply.status, await reply.read())
        if (wait := reply.headers.get("Retry-After", "")).isdigit():
            error.retry_after = int(wait)
        if reply.status == 401:
            await self.log_in()
        return error


def _format(method: str, path: str) -> str:
    if method != "PATCH":
        return "application/json"
    # Only built-in kinds know how to merge their lists.
    return f"application/{'strategic-' if path.startswith('/api/') else ''}merge-patch+json"


def _encoded(body: Json | None) -> bytes | None:
    try:
        return None if body is None else orjson.dumps(body, option=orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise ApiError(HTTPStatus.BAD_REQUEST, f"a value cannot be sent as JSON: {error}") from None


async def until_answered(ask: Callable[[], Awaitable[object]]) -> None:
    """Waits out an outage. A refusal, such as for want of a CRD or a role, is raised."""
    while True:
        try:
            await ask()
            return
        except ApiError as error:
            if not (error.outage or error.code in (410, 500)):
                raise
            log.warning("waiting for the API server", extra={"error": error})
            await asyncio.sleep(1)

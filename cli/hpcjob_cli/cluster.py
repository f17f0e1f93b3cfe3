"""A command's session with the cluster, and its questions to the operator."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import TypeVar

from hpcjob_cli.errors import UserError
from hpcjob_cli.target import Target
from hpcjob_operator.api.phases import Phase
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError, ConfigError
from hpcjob_operator.kube.paths import JOBS, QUERIES
from hpcjob_operator.objects import API_VERSION, Json, dig

Result = TypeVar("Result")

PATIENCE = 10


class NoAnswerError(UserError):
    pass


def session(target: Target, work: Callable[[Client], Awaitable[Result]]) -> Result:
    async def connected() -> Result:
        async with Client(target.kubeconfig, target.context) as client:
            client.namespace = target.namespace or client.namespace
            return await work(client)

    try:
        return asyncio.run(connected())
    except ConfigError as error:
        raise UserError(error) from None
    except ApiError as error:
        raise UserError(in_plain_words(error)) from None


def in_plain_words(error: ApiError) -> str:
    # The server names what it did not find, unless that is the kind itself.
    if error.not_found and '"' not in error.message:
        return "hpcjob is not installed in this cluster: its CRDs are missing"
    if error.code == 401:
        return "the cluster does not accept your credentials"
    return error.message


def bare_name(job: str) -> str:
    """As `kubectl get -o name` prints it, or plain."""
    if not (name := job.rpartition("/")[2].strip().lower()):
        raise UserError("the job's name is empty")
    return name


def phase_of(job: Json) -> Phase:
    return Phase(dig(job, "status", "phase") or Phase.PENDING)


async def get_job(client: Client, name: str) -> Json:
    try:
        return await client.call("GET", JOBS.path(client.namespace, name))
    except ApiError as error:
        if error.not_found and name in error.message:
            raise UserError(f"there is no HPCJob {name} in namespace {client.namespace}") from None
        raise


async def ask(client: Client, patience: float = PATIENCE, **question: object) -> Json:
    name = f"query-{secrets.token_hex(6)}"
    spec = {key: value for key, value in question.items() if value is not None}
    body = {"apiVersion": API_VERSION, "kind": "HPCQuery", "metadata": {"name": name}, "spec": spec}
    await client.ensure(QUERIES.path(client.namespace), body)
    path, began = QUERIES.path(client.namespace, name), monotonic()
    try:
        while not (status := (await client.call("GET", path)).get("status")):
            if (waited := monotonic() - began) > patience:
                raise NoAnswerError(
                    f"the operator did not answer in {patience:.0f} s: is it running?"
                )
            await asyncio.sleep(0.01 + waited / 10)
    finally:
        with suppress(ApiError):
            await client.call("DELETE", path, retry=False)
    if "answer" not in status:
        raise UserError(status["error"])
    return dict(status["answer"])

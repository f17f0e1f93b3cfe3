"""`hpcjob logs`: every pod's lines, each behind the pod's name."""

import asyncio
import json
import sys

from hpcjob_cli.cluster import bare_name, get_job, phase_of, session
from hpcjob_cli.errors import UserError
from hpcjob_cli.render.text import harmless, warn
from hpcjob_cli.target import Target
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import PODS
from hpcjob_operator.objects import (
    GROUP_LABEL,
    INDEX_LABEL,
    JOB_LABEL,
    OWN_CONTAINERS_ANNOTATION,
    Json,
    dig,
)
from hpcjob_operator.view.gangs import gang_pod

LOOK_EVERY = 1


def run(target: Target, job: str, follow: bool, container: str | None, as_json: bool) -> None:
    async def read(client: Client) -> None:
        logs = _Logs(client, bare_name(job), container, as_json)
        await (logs.follow() if follow else logs.print_all())

    session(target, read)


class _Logs:
    def __init__(self, client: Client, job: str, container: str | None, as_json: bool) -> None:
        self._client, self._job, self._container, self._as_json = client, job, container, as_json

    async def print_all(self) -> None:
        job, pods = await self._pods()
        if not pods:
            raise UserError(_why_no_pods(job))
        for pod in pods:
            await self._print(pod, follow=False)

    async def follow(self) -> None:
        """Waits for pods that are yet to start, those of later attempts included."""
        streams: dict[str, asyncio.Task[None]] = {}
        while True:
            job, pods = await self._pods()
            for pod in filter(_has_begun, pods):
                if (uid := pod["metadata"]["uid"]) not in streams:
                    streams[uid] = asyncio.create_task(self._print(pod, follow=True))
            for stream in streams.values():
                if stream.done():
                    stream.result()
            if phase_of(job).finished:
                break
            await asyncio.sleep(LOOK_EVERY)
        if not streams:
            raise UserError(_why_no_pods(job))
        await asyncio.gather(*streams.values())

    async def _pods(self) -> tuple[Json, list[Json]]:
        """Those of the latest attempt that has any, in rank order."""
        job = await get_job(self._client, self._job)
        labelled = await self._client.items(
            PODS.path(self._client.namespace), labelSelector=f"{JOB_LABEL}={self._job}"
        )
        groups = {group["name"]: number for number, group in enumerate(job["spec"]["groups"])}
        ranked = {
            (ours.attempt.zfill(9), groups.get(ours.group, 0), ours.ordinal): pod
            for pod in labelled
            if (ours := gang_pod(pod)) and ours.node and ours.job.endswith(job["metadata"]["uid"])
        }
        latest = max(ranked, default=("",))[0]
        return job, [ranked[key] for key in sorted(ranked) if key[0] == latest]

    async def _print(self, pod: Json, follow: bool) -> None:
        metadata = pod["metadata"]
        name = "{}-{}".format(*(metadata["labels"][key] for key in (GROUP_LABEL, INDEX_LABEL)))
        path = PODS.path(metadata["namespace"], metadata["name"], "log")
        query = {"container": self._container or _most_telling(pod), "follow": str(follow).lower()}
        try:
            async for lines in self._client.lines(path, 0, **query):
                texts = (line.decode(errors="replace").removesuffix("\r") for line in lines)
                sys.stdout.write("".join(self._formatted(name, text) + "\n" for text in texts))
                sys.stdout.flush()
        except ApiError as error:
            if error.code in (401, 403):
                raise
            warn(f"[{name}] no log: {error}")

    def _formatted(self, pod: str, line: str) -> str:
        if self._as_json:
            return json.dumps({"pod": pod, "line": line})
        return f"[{pod}] {harmless(line, keep_colours=True) if sys.stdout.isatty() else line}"


def _has_begun(pod: Json) -> bool:
    """A quick container can end while its pod is still said to be Pending."""
    states = (each["state"] for each in pod["status"].get("containerStatuses") or ())
    return pod["status"].get("phase") != "Pending" or any("terminated" in s for s in states)


def _most_telling(pod: Json) -> str:
    """The first container, unless an init container is what failed or still runs."""
    phase = pod["status"].get("phase")
    for state in pod["status"].get("initContainerStatuses") or ():
        held_up = phase == "Pending" and dig(state, "state", "running")
        if held_up or (phase == "Failed" and dig(state, "state", "terminated", "exitCode")):
            return str(state["name"])
    own = dig(pod, "metadata", "annotations", OWN_CONTAINERS_ANNOTATION)
    return str(own.partition(",")[0] if own else pod["spec"]["containers"][0]["name"])


def _why_no_pods(job: Json) -> str:
    said = f"{job['metadata']['name']} has no pods: it is {phase_of(job)}"
    return f"{said} ({message})" if (message := dig(job, "status", "message")) else said

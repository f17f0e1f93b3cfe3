"""`hpcjob queue`. Jobs are read with the user's own rights; the operator adds only the order."""

import asyncio
from datetime import datetime
from functools import partial
from math import inf
from time import time

from hpcjob_cli.cluster import ask, in_plain_words, phase_of, session
from hpcjob_cli.errors import UserError
from hpcjob_cli.render.text import console, print_json, say, show_table, span_of_time, warn, when
from hpcjob_cli.target import Target
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import JOBS
from hpcjob_operator.objects import Json, dig

WATCH_EVERY = 2
PATIENCE = 3
_PHASES = ("Running", "Starting", "Pending", "Suspended", "Succeeded", "Failed")
_HEADS = ["ID", "NAME", "PARTITION", "PHASE", "NODES", "TIME", "LIMIT", "START", "NODELIST(REASON)"]


def run(target: Target, everywhere: bool, finished: bool, watch: bool, as_json: bool) -> None:
    async def show(client: Client) -> None:
        shown = None
        while True:
            jobs = await listing(client, everywhere, finished)
            on_screen = watch and console.is_terminal and not as_json
            if on_screen:
                console.clear()
                show_jobs(jobs, everywhere, console.height - 3)
            elif jobs != shown:
                (print_json if as_json else partial(show_jobs, namespaces=everywhere))(jobs)
            if not watch:
                return
            shown = jobs
            await asyncio.sleep(WATCH_EVERY)

    session(target, show)


async def listing(client: Client, everywhere: bool, finished: bool) -> list[Json]:
    ordering = asyncio.create_task(_positions(client))
    try:
        # From the API server's cache, which can be several times quicker than from etcd.
        pages = client.pages(
            JOBS.path(None if everywhere else client.namespace), resourceVersion="0"
        )
        jobs = [_summary(job) async for page in pages for job in page["items"]]
    except ApiError:
        ordering.cancel()
        raise
    positions = await ordering
    for job in jobs:
        job["position"] = positions.get(job["jobId"]) if job["phase"] == "Pending" else None
    jobs.sort(
        key=lambda job: (_PHASES.index(job["phase"]), job["position"] or inf, job["jobId"] or inf)
    )
    return [job for job in jobs if finished or not job["phase"].finished]


async def _positions(client: Client) -> dict[int, int]:
    try:
        order = await ask(client, PATIENCE, type="Queue")
    except (UserError, ApiError) as error:
        await asyncio.sleep(0.1)  # If the list fails as well, its error is the one to show.
        cause = in_plain_words(error) if isinstance(error, ApiError) else error
        warn(f"waiting jobs are shown by id, not in queue order: {cause}")
        return {}
    return {job_id: position for position, job_id in enumerate(order["jobIds"], 1)}


def _summary(job: Json) -> Json:
    status, metadata = job.get("status") or {}, job["metadata"]
    copied = ("jobId", "reason", "message", "startTime", "completionTime", "estimatedStartTime")
    return {
        "namespace": metadata["namespace"],
        "name": metadata["name"],
        "phase": phase_of(job),
        "partition": status.get("partition") or job["spec"].get("partition"),
        "timeLimit": status.get("timeLimit") or job["spec"].get("timeLimit"),
        "size": "+".join(map(_size, job["spec"]["groups"])),
        "creationTime": metadata["creationTimestamp"],
        **{field: status.get(field) for field in copied},
        **{
            field: dig(status, "allocation", field)
            for field in ("nodeCount", "nodeList", "switches")
        },
    }


def _size(group: Json) -> str:
    if "nodes" in group:
        return str(group["nodes"])
    return f"{group['totalCPUs']}cpu" if "totalCPUs" in group else f"{group.get('pods', 1)}pod"


def show_jobs(jobs: list[Json], namespaces: bool = False, most: int | None = None) -> None:
    if not jobs:
        say("No jobs are running or waiting.")
        return
    rows = [[job["namespace"]] * namespaces + _cells(job) for job in jobs[:most]]
    show_table(["NAMESPACE"] * namespaces + _HEADS, rows)
    if len(rows) < len(jobs):
        say(f"and {len(jobs) - len(rows)} more")


def _cells(job: Json) -> list[object]:
    def seconds(field: str) -> float:
        return datetime.fromisoformat(job[field]).timestamp() if job[field] else time()

    ran = job["startTime"] and span_of_time(seconds("completionTime") - seconds("startTime"))
    phase = job["phase"] + (f" #{job['position']}" if job["position"] else "")
    where = f"({job['reason']})" if job["reason"] else job["nodeList"]
    estimate = job["estimatedStartTime"] and when(job["estimatedStartTime"])
    size = job["nodeCount"] or job["size"]
    return [
        job["jobId"],
        job["name"],
        job["partition"],
        phase,
        size,
        ran,
        job["timeLimit"],
        estimate,
        where,
    ]

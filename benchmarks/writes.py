"""What each write of a start costs the control plane in CPU, with no operator running."""

import asyncio
from time import time

from benchmarks.stage import NAMESPACE, Stage, node, pod_template
from benchmarks.table import row
from hpcjob_operator.api.status import JobStatus
from hpcjob_operator.jobs.transitions import Change, Event, apply
from hpcjob_operator.kube.paths import JOBS, PODS, SERVICES
from hpcjob_operator.kube.slots import for_each
from hpcjob_selector import Allocation
from tests.builders import flat
from tests.launching import builder_for
from tests.manifests import hpcjob

COUNT = 2000
PROCESSES = ("kube-apiserver", "etcd", "kube-controller-manager", "client")


async def measure(stage, what, write):
    await stage.settle()
    before = stage.cpu_seconds()
    await for_each(range(COUNT), write)
    await stage.settle()
    used = stage.cpu_seconds() - before
    figures = (*(used[process] for process in PROCESSES), used.total())
    row(what, *(seconds * 1000 / COUNT for seconds in figures), digits=2)


def named(obj, name):
    return obj | {"metadata": obj["metadata"] | {"name": name, "namespace": NAMESPACE}}


async def measure_pod(stage, what, prefix, pod):
    async def create_and_bind(number):
        name = f"{prefix}-{number}"
        await stage.client.call("POST", PODS.path(NAMESPACE), named(pod, name))
        binding = {"metadata": {"name": name}, "target": {"name": "node-00000"}}
        await stage.client.call("POST", PODS.path(NAMESPACE, name, "binding"), binding)

    await measure(stage, what, create_and_bind)


async def main():
    manifest, jobs = hpcjob("job-0", nodes=8, pod=pod_template("job")), {}
    builder = builder_for(manifest, flat(8, cpus=64))
    record = {"allocation": Allocation.of(builder.gang.placement).to_dict()}
    status = apply(JobStatus(), Change(Event.PLACED, facts=record), time())
    status = status.model_dump(mode="json", exclude_none=True)

    async with Stage.set_up(map(node, range(5000))) as stage:

        async def submit(number):
            jobs[number] = await stage.create(named(manifest, f"job-{number}"))

        async def commit(number):
            metadata = {key: jobs[number]["metadata"][key] for key in ("name", "resourceVersion")}
            body = manifest | {"metadata": metadata, "spec": None, "status": status}
            await stage.client.call("PUT", JOBS.path(NAMESPACE, metadata["name"], "status"), body)

        async def serve(number):
            service = named(builder.service(), f"job-{number}")
            await stage.client.call("POST", SERVICES.path(NAMESPACE), service)

        row("CPU milliseconds for each", *PROCESSES, "All")
        await measure(stage, "HPCJob", submit)
        await measure(stage, "Allocation record", commit)
        # Or else the garbage collector would delete what follows.
        builder.gang.owner["uid"] = jobs[0]["metadata"]["uid"]
        await measure(stage, "Service", serve)
        ours, silent = (builder.pod(builder.gang.ranks[0]) for _ in range(2))
        del silent["spec"]["containers"][0]["env"]
        await measure_pod(stage, "Bare pod, and its binding", "bare", pod_template("bare"))
        await measure_pod(stage, "hpcjob's pod, without its variables", "silent", silent)
        await measure_pod(stage, "hpcjob's pod", "ours", ours)


if __name__ == "__main__":
    asyncio.run(main())

"""A large, busy cluster: start-up, one more gang, a hand-over of nodes, the commands, and rest."""

import argparse
import asyncio
import json
from itertools import cycle
from random import Random
from statistics import median, quantiles
from time import perf_counter

from benchmarks.stage import HPCJOB, NAMESPACE, Stage, node, pod_template
from benchmarks.table import row
from hpcjob_cli.sandbox.nodes import Kubelets, pod_status
from hpcjob_operator.kube.paths import JOBS, NODES, PODS
from hpcjob_operator.kube.slots import for_each
from tests.harness.rig import get, samples
from tests.manifests import hpcjob, ours, stranger, template

NODE_COUNT, BUSY_NODES, HAND_OVER_NODES = 5000, 4000, 8
OTHERS = "others"
BUSY = {"nodeSelector": {"pool": "busy"}}
HEARTBEATS_PER_SECOND = NODE_COUNT / 300
"""A kubelet reports its status every five minutes. Its Lease, which we do not watch, more often."""


def pool(number):
    if number < BUSY_NODES:
        return "busy"
    return "hand-over" if number < BUSY_NODES + HAND_OVER_NODES else "free"


def submitter(stage, pool):
    return lambda gang, size: stage.submit(gang, size, nodeSelector={"pool": pool})


async def singles(stage, name, count):
    times = []
    for number in range(count):
        gang = f"{name}-{number}"
        times.append(await stage.time(submitter(stage, "free"), {gang: 8}))
        await stage.remove(gang)
        await asyncio.sleep(0.15)
    return times[3:]


async def until_metric(stage, url, key, value):
    async def reached():
        return samples(get(f"{url}/metrics").text)[key] == value

    await stage.until(reached, every=2)


async def fill_with_strangers(stage, pods):
    cpu = 48 * BUSY_NODES // pods or 1
    strangers = (stranger(f"pod-{n}", f"node-{n % BUSY_NODES:05}", cpu) for n in range(pods))
    await for_each(strangers, lambda pod: stage.create(pod, OTHERS))


async def fill_with_jobs(stage, url, pods):
    """Jobs of 8 pods that share nodes, and leave no node idle."""
    rng, kubelets = Random(2), asyncio.create_task(Kubelets(stage.client).run())
    pod = template(f"{64_000 * BUSY_NODES // (pods + BUSY_NODES // 2)}m", **BUSY)
    jobs = [
        hpcjob(f"running-{n}", pods=8, pod=pod, timeLimit=f"{rng.randint(120, 1440)}m")
        for n in range(pods // 8)
    ]
    for first in range(0, len(jobs), 250):
        await for_each(jobs[first : first + 250], lambda job: stage.create(job, OTHERS))
        await until_metric(stage, url, ("hpcjob_jobs", "Running", ""), min(first + 250, len(jobs)))
    kubelets.cancel()


async def queue_up(stage, jobs):
    rng = Random(1)

    def waiting(number):
        size = rng.choice([{"nodes": rng.randint(1, 512)}, {"pods": rng.randint(1, 512)}])
        pod = template(rng.randint(40, 64), **BUSY)
        within = rng.choice([{}, {}, {"placement": {"within": "spine"}}])
        limit = f"{rng.randint(1, 24)}h"
        return hpcjob(f"waiting-{number}", pod=pod, timeLimit=limit, **size, **within)

    await for_each(map(waiting, range(jobs)), lambda job: stage.create(job, OTHERS))


async def start_up(stage, name):
    """A job that just misses kopf's list is not heard of until kopf has gone through it."""
    began = perf_counter()
    _, url = stage.plane.start_operator("--no-leader-election")
    ready = perf_counter() - began
    await asyncio.sleep(1)
    await stage.time(submitter(stage, "free"), {name: 8})
    row(
        f"The {name} start: ready; a new job bound",
        f"{ready:.1f} s; {perf_counter() - began:.1f} s",
    )
    return url


async def writes(stage):
    counted = samples((await asyncio.to_thread(stage.plane.call, "GET", "/metrics")).decode())
    return sum(
        count
        for key, count in counted.items()
        if key[0] == "apiserver_request_total"
        and {"POST", "PUT", "PATCH", "DELETE"} & set(key)
        and not {"leases", "nodes"} & set(key)
    )


async def at_rest(stage, seconds=110):
    written, cpu, began = await writes(stage), stage.cpu_seconds()["operator"], perf_counter()
    for beat, number in zip(range(int(seconds * HEARTBEATS_PER_SECOND)), cycle(range(NODE_COUNT))):
        when = f"2030-01-01T00:00:{beat % 60:02}Z"
        status = {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": when}]}
        path = NODES.path(None, f"node-{number:05}", "status")
        await stage.client.call("PATCH", path, {"status": status})
        await asyncio.sleep(began + beat / HEARTBEATS_PER_SECOND - perf_counter())
    share = (stage.cpu_seconds()["operator"] - cpu) / (perf_counter() - began)
    written = await writes(stage) - written
    row("At rest, with heartbeats", f"{share:.1%} of a core, {written:.0f} writes")


async def hand_overs(stage, count=11):
    """From the moment that a job's last pod is told to end."""

    def end(pod):
        path = PODS.path(NAMESPACE, pod["metadata"]["name"], "status")
        return stage.client.call("PATCH", path, {"status": pod_status(pod, 0)})

    times, submit = [], submitter(stage, "hand-over")
    await stage.time(submit, {"turn-0": 8})
    for number in range(1, count + 1):
        await submit(gang := f"turn-{number}", 8)
        await stage.until(lambda gang=gang: stage.status(gang))
        *others, last = await stage.client.items(
            PODS.path(NAMESPACE), labelSelector=f"bench=turn-{number - 1}"
        )
        await for_each(others, end)
        await asyncio.sleep(0.2)
        times.append(await stage.time(lambda *_, last=last: end(last), {gang: 8}))
    figures = f"{median(times):.0f} ms; {max(times):.0f} ms"
    row("A job ends and the next is bound: median; worst", figures)


async def commands(stage):
    job = json.dumps(hpcjob("what-if", nodes=64, pod=pod_template("what-if"))).encode()
    for command in ("queue", "nodes", "explain waiting-77", "plan -"):
        took = await stage.run(*HPCJOB, *command.split(), "-n", OTHERS, given=job)
        row(f"`hpcjob {command.split()[0]}`", f"{took:.1f} s")


async def amid_changes(stage, own):
    """One gang of 8 after another, while once a second something concerns every waiting job."""
    window = {"type": "Maintenance", "start": "2100-01-01T00:00:00Z", "duration": "1h"}

    def a_pod_ends(n):
        path = JOBS.path(OTHERS, f"running-{n}") if own else PODS.path(OTHERS, f"pod-{n}")
        return stage.client.call("DELETE", path, {"gracePeriodSeconds": 0})

    changes = {
        "work ends": a_pod_ends,
        "nodes join": lambda n: stage.create(node(NODE_COUNT + n, pool="free")),
        "reservations are made": lambda n: stage.create(
            ours("HPCReservation", f"repair-{n}", nodeList=f"node-{n:05}", **window)
        ),
    }
    for what, change in changes.items():
        gangs = asyncio.create_task(singles(stage, what.split()[0], 43))
        for number in range(60):
            await change(number)
            if (await asyncio.wait([gangs], timeout=1))[0]:
                break
        times = await gangs
        row(f"A gang, while {what}: median; worst", f"{median(times):.0f} ms; {max(times):.0f} ms")


async def measure(pods, jobs, own):
    async with Stage.set_up(node(n, pool=pool(n)) for n in range(NODE_COUNT)) as stage:
        operator, url = stage.plane.start_operator("--no-leader-election")
        await stage.add_namespace(OTHERS)
        await stage.settle(1)
        idle = median(await singles(stage, "idle", 40))
        await (fill_with_jobs(stage, url, pods) if own else fill_with_strangers(stage, pods))
        operator.stop()
        await queue_up(stage, jobs)
        began, url = perf_counter(), await start_up(stage, "first")
        await until_metric(stage, url, ("hpcjob_jobs", "Pending", ""), 0)
        row("Every waiting job has a status", f"{perf_counter() - began:.0f} s")
        first_peak = stage.memory_mib()
        stage.plane.processes["operator"].stop()
        await stage.settle(1)
        url = await start_up(stage, "second")
        times = await singles(stage, "loaded", 103)
        figures = (idle, median(times), quantiles(times, n=100)[98])
        row("A gang: idle; loaded; 99th percentile", "; ".join(f"{ms:.0f} ms" for ms in figures))
        await hand_overs(stage)
        await commands(stage)
        if not own:
            # The cluster is not at rest while a head has yet to give up waiting for strangers.
            await until_metric(stage, url, ("hpcjob_nodes", "default", "held"), 0)
        began = perf_counter()
        await stage.settle(5, 0.04, "operator")
        row("Until it has gone over every status", f"{perf_counter() - began:.0f} s")
        await at_rest(stage)
        await amid_changes(stage, own)
        row("Peak memory: first start; second", f"{first_peak:.0f}; {stage.memory_mib():.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=50_000)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--own", action="store_true", help="the running pods are HPCJobs' too")
    asyncio.run(measure(**vars(parser.parse_args())))

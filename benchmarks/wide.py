"""Times the other kinds of job and of cluster, small and large, and growth with the node count."""

import asyncio
import signal
from functools import partial
from itertools import count
from statistics import median
from time import perf_counter

import yaml

from benchmarks.stage import HPCJOB, NAMESPACE, Stage, node, pod_template
from benchmarks.table import row
from hpcjob_cli.sandbox.nodes import Kubelets
from hpcjob_operator.kube.client import METADATA_ONLY
from hpcjob_operator.kube.paths import JOBS, PODS
from hpcjob_operator.view.rules import REQUIRED
from tests.manifests import group, hpcjob, ours, priority_class, quota

REPEATS = {8: 7, 256: 3, 2048: 1}
"""By the number of pods."""
LIMITED = "limited"
_names = (f"gang-{number}" for number in count())


def whole(gang, size, pod=None, **spec):
    return hpcjob(gang, nodes=size, pod=pod_template(gang, **(pod or {})), **spec)


def two_groups(gang, size):
    launcher = group(pod_template(gang, 1), name="launcher")
    return hpcjob(gang, launcher, group(pod_template(gang), nodes=size - 1))


def gated(gang, size):
    own = {"matchLabels": {"bench": gang}}
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": own}
    return whole(gang, size, {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}})


KINDS = {
    "Whole nodes": whole,
    "Two groups": two_groups,
    "Shared nodes": lambda gang, size: hpcjob(gang, pods=size, pod=pod_template(gang, 7)),
    "Segments": partial(whole, segment={"size": 4, "within": "leaf"}),
    "MPI": partial(whole, framework="MPI"),
}


async def show(what, once, largest=2048):
    sizes = {size: repeats for size, repeats in REPEATS.items() if size <= largest}
    times = [median([await once(size) for _ in range(n)]) for size, n in sizes.items()]
    row(what, *times)


async def bind(stage, make, size, namespace=NAMESPACE):
    """Returns the gang's name, and the milliseconds until it was bound."""
    await stage.settle(0.15)
    gang = next(_names)
    return gang, await stage.time(lambda *job: stage.create(make(*job), namespace), {gang: size})


async def start(stage, make, size, namespace=NAMESPACE):
    gang, took = await bind(stage, make, size, namespace)
    await stage.remove(gang, namespace)
    return took


async def apply(stage, size):
    def kubectl(gang, size):
        command = stage.plane.programs / "kubectl", f"--cache-dir={stage.plane.folder}"
        return stage.run(*command, "apply", "-f-", given=yaml.dump(whole(gang, size)).encode())

    await stage.settle(0.15)
    took = await stage.time(kubectl, {(gang := next(_names)): size})
    await stage.remove(gang)
    return took


async def burst(stage, namespace, size):
    await stage.settle(0.15)
    gangs = {next(_names): 8 for _ in range(size // 8)}
    took = await stage.time(lambda *job: stage.create(whole(*job), namespace), gangs)
    for gang in gangs:
        await stage.remove(gang, namespace)
    return took


async def delete_and_wait(stage, gang, size):
    async def gone():
        query = {"labelSelector": f"bench={gang}", "limit": 1, "resourceVersion": 0}
        page = await stage.client.call("GET", PODS.path(NAMESPACE), accept=METADATA_ONLY, **query)
        return not page["items"]

    await stage.settle(0.15)
    began = perf_counter()
    await stage.client.call("DELETE", JOBS.path(NAMESPACE, gang))
    await stage.until(gone, every=0.01 + size / 10_000)
    return (perf_counter() - began) * 1000


async def tear_down(stage, size):
    gang, _ = await bind(stage, whole, size)
    return await delete_and_wait(stage, gang, size)


async def preempt(stage, size):
    confined = partial(whole, pod={"nodeSelector": {f"first-{size}": "True"}})
    victim, _ = await bind(stage, confined, size)
    urgent, took = await bind(stage, partial(confined, priorityClassName="urgent"), size)
    for gang in (victim, urgent):
        await delete_and_wait(stage, gang, size)
    return took


async def after_a_new_node(stage, numbers, size):
    await stage.settle(0.15)
    await stage.create(labelled_node(next(numbers)))
    gang = next(_names)
    took = await stage.time(lambda *job: stage.create(whole(*job, timeLimit="1h")), {gang: size})
    await stage.remove(gang)
    return took


async def add_a_hundred_rules(stage):
    for number in range(100):
        name, selector = f"slice-{number}", {"matchLabels": {"slice": str(number)}}
        window = {"type": "Maintenance", "start": f"{2100 + number}-01-01T00:00:00Z"}
        await stage.create(ours("HPCPartition", name, nodeSelector=selector))
        await stage.create(
            ours("HPCReservation", name, nodeSelector=selector, duration="1h", **window)
        )
    await stage.settle(3)


async def fail_over(stage):
    """From the signal until the standby has started a gang."""
    name = "operator"
    for how in (signal.SIGTERM, signal.SIGKILL):
        leader = stage.plane.processes[name]
        stage.plane.start_operator(name=(name := f"after-{how.name}"))
        began = perf_counter()
        leader.stop(how)
        await stage.time(stage.submit, {name.lower(): 8})
        row(f"From a {how.name} of the leader", (perf_counter() - began) * 1000)


async def commands(stage):
    gang, _ = await bind(stage, whole, 8)
    job = yaml.dump(whole("what-if", 64)).encode()
    verbs = (f"{verb} {gang}" for verb in ("explain", "suspend", "resume", "cancel"))
    for command in ("queue", "nodes", "plan -", *verbs):
        took = await stage.run(*HPCJOB, *command.split(), given=job)
        row(f"`hpcjob {command.split()[0]}`", took * 1000)


def labelled_node(number):
    firsts = {f"first-{size}": str(number < size) for size in REPEATS}
    return node(number, slice=str(number % 100), **firsts)


async def on_500_nodes():
    async with Stage.set_up(map(labelled_node, range(500))) as stage:
        stage.plane.start_operator()
        await show("Whole nodes", partial(start, stage, whole), largest=256)
        await commands(stage)
        await fail_over(stage)


async def on_5000_nodes():
    async with Stage.set_up(map(labelled_node, range(5000))) as stage:
        await stage.create(ours("HPCPartition", "main", default=True, preemption="LowerPriority"))
        await stage.create(priority_class("urgent", 9))
        await stage.add_namespace(LIMITED)
        await stage.create(quota("plenty", pods="9999", cpu="999999"), LIMITED)
        stage.plane.start_operator()
        for what, make in KINDS.items():
            await show(what, partial(start, stage, make))
        await show("Whole nodes, from `kubectl apply`", partial(apply, stage))
        await show("Under a ResourceQuota", partial(start, stage, whole, namespace=LIMITED))
        await show("As gangs of 8", partial(burst, stage, NAMESPACE))
        await show("As gangs of 8, under a ResourceQuota", partial(burst, stage, LIMITED))

        scheduler = stage.plane.start_scheduler()
        await stage.settle(2)
        await show("Gated, through kube-scheduler", partial(start, stage, gated))
        scheduler.stop()

        kubelets = asyncio.create_task(Kubelets(stage.client).run())
        await show("Preempting a gang of the same size", partial(preempt, stage))
        await show("Tearing down, until no pod is left", partial(tear_down, stage))
        kubelets.cancel()

        await add_a_hundred_rules(stage)
        limited = partial(whole, timeLimit="1h")
        await show("Among 100 partitions and 100 reservations", partial(start, stage, limited))
        await show(
            "The same, just after a node joins", partial(after_a_new_node, stage, count(5000))
        )


if __name__ == "__main__":
    for nodes, measure in (("500", on_500_nodes), ("5,000", on_5000_nodes)):
        row(f"Milliseconds, on {nodes} nodes", *(f"{size:,} pods" for size in REPEATS))
        asyncio.run(measure())

"""Times gangs from submission to their last bind: hpcjob, kube-scheduler, and the ceiling."""

import argparse
import asyncio
from collections import defaultdict
from itertools import count
from statistics import median

from benchmarks.stage import NAMESPACE, Stage, node, pod_template
from benchmarks.table import row
from hpcjob_operator.kube.paths import PODS
from hpcjob_operator.kube.slots import for_each

SINGLES = 21
WORK = {
    "One gang of 8": None,
    "One gang of 1,024": {"large": 1024},
    "250 gangs of 8": {f"burst-{number}": 8 for number in range(250)},
}


def hpcjob(stage):
    stage.plane.start_operator()
    return stage.submit


def kube_scheduler(stage):
    """The Job controller runs in the sandbox already. Both have their rate limits lifted."""
    stage.plane.start_scheduler()

    async def submit(gang, size):
        spec = {"completions": size, "parallelism": size, "template": pod_template(gang)}
        await stage.create(
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": gang}, "spec": spec}
        )

    return submit


def ceiling(stage):
    """Only creates and binds, 32 requests at a time."""
    nodes = count()

    async def start(gang, index):
        pod = pod_template(gang, schedulerName="none")
        pod["metadata"]["name"] = name = f"{gang}-{index}"
        await stage.client.call("POST", PODS.path(NAMESPACE), pod)
        binding = {"metadata": {"name": name}, "target": {"name": f"node-{next(nodes):05}"}}
        await stage.client.call("POST", PODS.path(NAMESPACE, name, "binding"), binding)

    return lambda gang, size: for_each(range(size), lambda index: start(gang, index))


async def measure(contender, nodes, times, cpu):
    async with Stage.set_up(map(node, range(nodes))) as stage:
        submit = contender(stage)
        for number in range(3):
            await stage.time(submit, {f"warm-up-{number}": 8})
        for work, gangs in WORK.items():
            await stage.settle(1)
            if not gangs:
                times[work].append(median([await single(stage, submit, n) for n in range(SINGLES)]))
                continue
            before = stage.cpu_seconds()
            times[work].append(await stage.time(submit, gangs))
            used = stage.cpu_seconds() - before
            for process, seconds in {**used, "all": used.total()}.items():
                cpu[work].setdefault(process, []).append(seconds * 1000 / sum(gangs.values()))


async def single(stage, submit, number):
    took = await stage.time(submit, {f"single-{number}": 8})
    await stage.settle(0.2)
    return took


def spread(values):
    return f"{median(values):,.0f} ({min(values):,.0f}-{max(values):,.0f})"


def main():
    contenders = {"hpcjob": hpcjob, "kube-scheduler": kube_scheduler, "ceiling": ceiling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--only", choices=contenders, action="append")
    options = parser.parse_args()
    names = options.only or list(contenders)
    times = {name: defaultdict(list) for name in names}
    cpu = {name: defaultdict(dict) for name in names}
    for _ in range(options.runs):
        for name in names:
            asyncio.run(measure(contenders[name], options.nodes, times[name], cpu[name]))
    compared = names == list(contenders)
    row("Milliseconds: median (range)", *names, *(["Faster by", "Of the ceiling"] * compared))
    for work in WORK:
        ours, *theirs = (median(times[name][work]) for name in names)
        ratios = (f"{theirs[0] / ours:.1f}x", f"{theirs[1] / ours:.0%}") if compared else ()
        row(work, *(spread(times[name][work]) for name in names), *ratios)
    for work, gangs in WORK.items():
        if gangs:
            row(f"{work}: CPU milliseconds per pod", *names)
            for process in dict.fromkeys(each for name in names for each in cpu[name][work]):
                used = (cpu[name][work].get(process) for name in names)
                row(process, *(median(runs) if runs else "" for runs in used), digits=2)


if __name__ == "__main__":
    main()

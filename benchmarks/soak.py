"""Runs many short jobs, and shows the operator's memory as it goes."""

import argparse
import asyncio

from benchmarks.stage import Stage, node
from benchmarks.table import row
from hpcjob_cli.sandbox.nodes import Kubelets
from hpcjob_operator.kube.client import METADATA_ONLY
from hpcjob_operator.kube.paths import JOBS
from hpcjob_operator.kube.slots import for_each
from tests.manifests import hpcjob, template

BATCH = 50


async def measure(jobs):
    async with Stage.set_up(map(node, range(64))) as stage:
        stage.plane.start_operator()
        kubelets = asyncio.create_task(Kubelets(stage.client).run())

        async def nearly_drained():
            return len(await stage.client.items(JOBS.path(), METADATA_ONLY)) <= BATCH

        for first in range(0, jobs, BATCH):
            batch = (
                hpcjob(f"job-{n}", nodes=1, ttlSecondsAfterFinished=0, pod=template(seconds=0))
                for n in range(first, first + BATCH)
            )
            await for_each(batch, stage.create)
            await stage.until(nearly_drained, every=0.1)
            if (first + BATCH) % (jobs // 10) == 0:
                row(f"{first + BATCH:,} jobs", f"{stage.memory_mib('VmRSS'):.0f} MiB")
        kubelets.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20_000)
    asyncio.run(measure(parser.parse_args().jobs))

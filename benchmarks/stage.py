"""A fresh control plane with simulated nodes, and an outside watch that sees pods being bound."""

import asyncio
import os
import re
import sys
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE
from time import perf_counter

from hpcjob_cli.sandbox.control_plane import ControlPlane
from hpcjob_cli.sandbox.nodes import simulated_node
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.paths import JOBS, NODES, PODS
from hpcjob_operator.kube.slots import for_each
from tests.harness.api import path_of, resource_of
from tests.manifests import hpcjob, template

NAMESPACE = "default"
HPCJOB = (sys.executable, "-m", "hpcjob_cli")
_VERSION = re.compile(rb'"resourceVersion":"([0-9]+)"')
_GANG = re.compile(rb'"bench":"([^"]+)"')


def node(number, **labels):
    """32 to a leaf, and 8 leaves to a spine."""
    return simulated_node(
        f"node-{number:05}", f"leaf-{number // 32}", f"spine-{number // 256}", labels=labels
    )


def pod_template(gang, cpu=64, **spec):
    return template(cpu, labels={"bench": gang}, restartPolicy="Never", **spec)


class Stage:
    def __init__(self, plane, client):
        self.plane, self.client = plane, client
        self._bound, self._wanted = Counter(), {}

    @classmethod
    @asynccontextmanager
    async def set_up(cls, nodes):
        with ControlPlane() as plane:
            async with Client(str(plane.kubeconfig)) as client:
                await for_each(nodes, lambda each: client.call("POST", NODES.path(), each))
                stage = cls(plane, client)
                watch = asyncio.create_task(stage._watch())
                yield stage
                watch.cancel()

    async def _watch(self):
        """The server ends a watch that falls behind, so it is resumed."""
        query = {"fieldSelector": "spec.nodeName!=", "labelSelector": "bench", "resourceVersion": 0}
        while True:
            async for lines in self.client.lines(PODS.path(), 0, watch="true", **query):
                for line in lines:
                    query["resourceVersion"] = _VERSION.search(line)[1].decode()
                    if line.startswith(b'{"type":"ADDED"'):
                        self._saw_bound(_GANG.search(line)[1].decode())

    def _saw_bound(self, gang):
        self._bound[gang] += 1
        if gang in self._wanted and self._bound[gang] == self._wanted[gang][0]:
            self._wanted.pop(gang)[1].set_result(None)

    def all_bound(self, gang, pods):
        self._wanted[gang] = pods, (done := asyncio.get_running_loop().create_future())
        return asyncio.wait_for(done, 120)

    async def create(self, obj, namespace=NAMESPACE):
        return await self.client.call("POST", path_of(resource_of(obj), namespace), obj)

    async def add_namespace(self, name):
        await self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        await self.until(lambda: self.client.find(account))

    async def submit(self, gang, size, **spec):
        await self.create(hpcjob(gang, nodes=size, pod=pod_template(gang, **spec)))

    async def remove(self, gang, namespace=NAMESPACE):
        """With its pods, since there is no kubelet to confirm their end."""
        await self.client.call("DELETE", JOBS.path(namespace, gang))
        at_once, selector = {"gracePeriodSeconds": 0}, f"bench={gang}"
        await self.client.call("DELETE", PODS.path(namespace), at_once, labelSelector=selector)

    async def time(self, submit, gangs):
        """Milliseconds from submission until every pod of every gang is seen bound."""
        waits = [self.all_bound(gang, pods) for gang, pods in gangs.items()]
        began = perf_counter()
        await for_each(gangs.items(), lambda item: submit(*item))
        await asyncio.gather(*waits)
        return (perf_counter() - began) * 1000

    async def run(self, *command, given=b""):
        """Seconds that the command takes against this cluster."""
        began, kubeconfig = perf_counter(), f"--kubeconfig={self.plane.kubeconfig}"
        process = await asyncio.create_subprocess_exec(
            *command, kubeconfig, stdin=PIPE, stdout=PIPE
        )
        await process.communicate(given)
        assert process.returncode == 0, command
        return perf_counter() - began

    async def until(self, look, every=0.05):
        while True:
            if await look():
                return
            await asyncio.sleep(every)

    async def status(self, name, namespace=NAMESPACE):
        return (await self.client.call("GET", JOBS.path(namespace, name))).get("status", {})

    def cpu_seconds(self):
        pids = {
            name: process.popen.pid
            for name, process in self.plane.processes.items()
            if process.popen.poll() is None
        }
        ticks = {
            name: sum(
                map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])
            )
            for name, pid in (pids | {"client": os.getpid()}).items()
        }
        return Counter({name: count / os.sysconf("SC_CLK_TCK") for name, count in ticks.items()})

    def memory_mib(self, field="VmHWM"):
        status = Path(f"/proc/{self.plane.processes['operator'].popen.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024

    async def settle(self, seconds=0.3, share_of_a_core=0.3, process=None):
        """Until the work left over from the last measurement is done."""
        while True:
            before = self.cpu_seconds()
            await asyncio.sleep(seconds)
            used = self.cpu_seconds() - before
            if (used[process] if process else used.total()) < share_of_a_core * seconds:
                return

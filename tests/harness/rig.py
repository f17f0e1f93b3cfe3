"""The sandbox, with the operator under the chart's own roles and behind the fault proxy."""

import asyncio
import json
import signal
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby

import requests
from prometheus_client.parser import text_string_to_metric_families

from hpcjob_cli.sandbox.control_plane import ControlPlane
from hpcjob_cli.sandbox.nodes import Kubelets
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import JOBS, NODES, PODS
from tests.harness.api import Cluster, eventually
from tests.harness.history import KINDS, Recorder
from tests.harness.proxy import Proxy
from tests.shared_data import ROOT

SYSTEM = "hpcjob-system"
CHART = ROOT / "helm" / "hpcjob"


def get(url, **query):
    with requests.Session() as http:
        http.trust_env = False
        return http.get(url, params=query, timeout=30)


def samples(text):
    """By name and label values."""
    families = text_string_to_metric_families(text)
    return {
        (s.name, *dict(sorted(s.labels.items())).values()): s.value
        for f in families
        for s in f.samples
    }


def tool(plane, name, *arguments, check=True, **options):
    """kubectl or helm, kept away from the user's configuration and caches."""
    environment = {"KUBECONFIG": str(plane.kubeconfig), "HOME": str(plane.folder)}
    command = [plane.programs / name, *map(str, arguments)]
    done = subprocess.run(command, env=environment, text=True, capture_output=True, **options)
    assert not (check and done.returncode), done.stderr
    return done


def install_chart(plane, *options):
    """Its pods never run here, but its roles and flow schema are the ones in force."""
    settings = ("--set=crds.install=false", "--set=defaultPartition.enabled=false", *options)
    tool(plane, "helm", "install", "hpcjob", CHART, "-n", SYSTEM, "--create-namespace", *settings)


def token_of(plane, account, namespace, **spec):
    path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
    request = plane.call("POST", path, {"spec": {"expirationSeconds": 7200, **spec}})
    return request["status"]["token"]


class Operator:
    def __init__(self, plane, kubeconfig, name="operator", options=("--no-leader-election",)):
        self._plane, self.kubeconfig, self._name, self.options = plane, kubeconfig, name, options
        self.process = None

    def start(self, *options):
        self.process, self.url = self._plane.start_operator(
            *(options or self.options), name=self._name, kubeconfig=self.kubeconfig
        )
        self.usual = not options
        return self

    @property
    def alive(self):
        return self.process is not None and self.process.popen.poll() is None

    def stop(self, how=signal.SIGKILL):
        return self.process.stop(how)

    def restart(self, *options):
        self.stop()
        self.start(*options)

    @contextmanager
    def away(self):
        self.stop()
        yield
        self.start()

    def metrics(self):
        return samples(get(f"{self.url}/metrics").text)

    def log(self):
        lines = self.process.log.read_text().splitlines()
        assert all(line.startswith("{") for line in lines), "\n".join(lines[-40:])
        return list(map(json.loads, lines))


class Rig:
    def __init__(self, plane):
        self.plane, self.proxy = plane, Proxy(plane)
        self.admin = Cluster(plane.kubeconfig)
        install_chart(plane)
        self.operator = self.replica("operator", "--no-leader-election")
        self._started = threading.Event()

    @classmethod
    @contextmanager
    def running(cls):
        with ControlPlane() as plane, ExitStack() as cleanup:
            rig = cls(plane)
            thread = threading.Thread(target=asyncio.run, args=[rig._background()], daemon=True)
            thread.start()
            assert rig._started.wait(30)
            cleanup.callback(thread.join)
            cleanup.callback(rig._loop.call_soon_threadsafe, rig._task.cancel)
            eventually(lambda: len(rig.recorder.versions) == len(KINDS))
            yield rig

    def replica(self, name, *options):
        token = token_of(self.plane, "hpcjob", SYSTEM)
        kubeconfig = self.plane.write_kubeconfig(name, token, self.proxy.url, SYSTEM)
        return Operator(self.plane, kubeconfig, name, options)

    async def _background(self):
        self._loop, self._task = asyncio.get_running_loop(), asyncio.current_task()
        await self.proxy.start()
        async with Client(str(self.plane.kubeconfig)) as client:
            self.recorder = Recorder(client)
            self._started.set()
            with suppress(asyncio.CancelledError):
                await asyncio.gather(self.recorder.run(), Kubelets(client).run())
        await self.proxy.stop()

    def history(self):
        """Every event so far, once the watches have caught up with what exists."""
        for kind, resource in KINDS.items():
            items = self.admin.call("GET", resource.path())["items"]
            latest = max((int(item["metadata"]["resourceVersion"]) for item in items), default=0)
            eventually(
                lambda kind=kind, latest=latest: self.recorder.versions.get(kind, 0) >= latest
            )
        return list(self.recorder.events)

    def pods_ever(self, job):
        """Each version of each of the job's pods."""
        pods = (obj for _, kind, obj, _ in self.history() if kind == "pod")
        return [
            pod for pod in pods if pod["metadata"].get("labels", {}).get("hpcjob.dev/job") == job
        ]

    def phases(self, name):
        jobs = (
            obj
            for _, kind, obj, _ in self.history()
            if kind == "job" and obj["metadata"]["name"] == name
        )
        return [
            phase for phase, _ in groupby(job["status"]["phase"] for job in jobs if "status" in job)
        ]

    def clear(self, cluster):
        """Takes away all that a test made."""
        self.proxy.faults.clear()
        for namespace in {
            job["metadata"]["namespace"] for job in self.admin.call("GET", JOBS.path())["items"]
        }:
            self.admin.call("DELETE", JOBS.path(namespace))
        for path in reversed(cluster.created):
            if "/nodes/" not in path:
                with suppress(ApiError):
                    self.admin.call("DELETE", path, {"gracePeriodSeconds": 0})
        self.admin.call("DELETE", NODES.path())

        def no_pods():
            pods = self.admin.call("GET", PODS.path())["items"]
            for namespace in {pod["metadata"]["namespace"] for pod in pods}:
                self.admin.call("DELETE", PODS.path(namespace), {"gracePeriodSeconds": 0})
            return not pods

        eventually(no_pods)

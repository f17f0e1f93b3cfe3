"""A cluster as a test sees it: plain requests, and waiting for conditions."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import requests
from kubernetes import client, config

from hpcjob_cli.sandbox.nodes import pod_status
from hpcjob_operator.kube import paths
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import JOBS, NODES, PODS, Resource
from hpcjob_operator.objects import GANG_LABEL, GROUP_LABEL, INDEX_LABEL, JOB_LABEL
from hpcjob_selector import read_record

_CLUSTER_WIDE = (
    "clusterrolebindings",
    "deviceclasses",
    "hpcpartitions",
    "hpcreservations",
    "namespaces",
    "nodes",
    "persistentvolumes",
    "priorityclasses",
    "resourceslices",
    "runtimeclasses",
    "storageclasses",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
)


def eventually(look, timeout=30, explain=lambda: ""):
    """Returns the first true result."""
    deadline = time.monotonic() + timeout
    while not (found := look()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s: {explain()}"
        time.sleep(0.03)
    return found


def resource_of(obj):
    kind = obj["kind"].lower()
    plural = (
        kind[:-1] + "ies" if kind.endswith("y") else kind + ("es" if kind.endswith("s") else "s")
    )
    return Resource(obj["apiVersion"], plural)


def path_of(resource, namespace, *name):
    return resource.path(None if resource.plural in _CLUSTER_WIDE else namespace, *name)


def hpcjob_command(*arguments, kubeconfig=os.devnull, **options):
    environment = {
        **os.environ,
        "KUBECONFIG": str(kubeconfig),
        "TZ": "UTC",
        **options.pop("env", {}),
    }
    command = [sys.executable, "-m", "hpcjob_cli", *map(str, arguments)]
    done = subprocess.run(
        command, env=environment, text=True, capture_output=True, timeout=240, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Cluster:
    def __init__(self, kubeconfig, namespace="default", patience=30):
        self.kubeconfig, self.namespace, self.patience = kubeconfig, namespace, patience
        settings = client.Configuration()
        config.load_kube_config(str(kubeconfig), client_configuration=settings)
        self.url, self.http = settings.host, requests.Session()
        self.http.trust_env, self.http.verify = False, settings.ssl_ca_cert
        self.http.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=32))
        if settings.cert_file:
            self.http.cert = settings.cert_file, settings.key_file
        else:
            self.http.headers["Authorization"] = next(iter(settings.api_key.values()))
        self.created = []

    def call(self, method, path, body=None, **query):
        merge = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        reply = self.http.request(
            method, self.url + path, query, json=body, headers=merge, timeout=90
        )
        if not reply.ok:
            raise ApiError.from_reply(reply.status_code, reply.content)
        return reply.json() if "json" in reply.headers["Content-Type"] else reply.text

    def path(self, resource, *name, namespace=None):
        return path_of(resource, namespace or self.namespace, *name)

    def create(self, *objects, **query):
        for obj in objects:
            path = self.path(resource_of(obj), namespace=obj["metadata"].get("namespace"))
            made = self.call("POST", path, obj, **query)
            self.created.append(f"{path}/{made['metadata']['name']}")
        return made

    def create_many(self, objects):
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self.create, objects))

    def get(self, resource, name, namespace=None):
        try:
            return self.call("GET", self.path(resource, name, namespace=namespace))
        except ApiError as error:
            if not error.not_found:
                raise
        return None

    def list(self, resource, **query):
        return self.call("GET", self.path(resource), **query)["items"]

    def patch(self, resource, *name, **body):
        return self.call("PATCH", self.path(resource, *name), body)

    def delete(self, resource, name, **options):
        self.call("DELETE", self.path(resource, name), options or None)

    def status(self, name, namespace=None):
        return self.get(JOBS, name, namespace).get("status", {})

    def wait(self, name, phase=None, says=None, namespace=None, timeout=None, **fields):
        """For a job's status to have these fields, and a message with these words."""
        wanted = {"phase": phase, **fields} if phase else fields

        def reached():
            status = self.status(name, namespace)
            matches = all(status.get(field) == value for field, value in wanted.items())
            return matches and (says or "") in status.get("message", "") and status

        return eventually(
            reached,
            timeout or self.patience,
            lambda: (name, wanted, says, self.status(name, namespace)),
        )

    def run(self, job):
        self.create(job)
        return self.wait(
            job["metadata"]["name"], "Running", namespace=job["metadata"].get("namespace")
        )

    def queue(self, job, reason="Resources", **wanted):
        self.create(job)
        name, namespace = job["metadata"]["name"], job["metadata"].get("namespace")
        return self.wait(name, "Pending", reason=reason, namespace=namespace, **wanted)

    def pods(self, job, gang=None):
        selector = f"{JOB_LABEL}={job}" + (f",{GANG_LABEL}={gang}" if gang else "")
        labelled = self.list(PODS, labelSelector=selector)
        return sorted(labelled, key=lambda pod: (_seat(pod)[0], int(_seat(pod)[1])))

    def nodes_of(self, name):
        """In rank order, having checked that the pods are where the status says."""
        status = self.status(name)
        seats = list(read_record(status["allocation"]).seats())
        pods = [
            pod
            for pod in self.pods(name, status["gang"])
            if "deletionTimestamp" not in pod["metadata"]
        ]
        recorded = {(seat.share.name, str(seat.ordinal)): seat.node for seat in seats}
        assert {_seat(pod): pod["spec"].get("nodeName") for pod in pods} == recorded
        return [seat.node for seat in seats]

    def bound_pods(self, name, **fields):
        """Those of the attempt that is starting, once all are bound."""
        status = self.wait(name, "Starting", **fields)

        def all_bound():
            pods = self.pods(name, status["gang"])
            return all("nodeName" in pod["spec"] for pod in pods) and pods

        return eventually(all_bound)

    def set_pod(self, pod, exit_code=None, **status):
        """As its kubelet would: running, ended with `exit_code`, or with exactly this status."""
        path = PODS.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "status")
        self.call("PATCH", path, {"status": status or pod_status(pod, exit_code)})

    def remove(self, *pods):
        for pod in pods:
            self.delete(PODS, pod["metadata"]["name"], gracePeriodSeconds=0)

    def finish(self, name):
        for pod in self.pods(name, self.status(name)["gang"]):
            self.set_pod(pod, 0)
        return self.wait(name, "Succeeded")

    def set_ready(self, node, ready):
        conditions = [{"type": "Ready", "status": "True" if ready else "Unknown"}]
        self.patch(NODES, node, "status", status={"conditions": conditions})

    def events(self, name):
        found = self.list(paths.EVENTS, fieldSelector=f"involvedObject.name={name}")
        return {event["reason"]: event for event in found}

    def hpcjob(self, *arguments, kubeconfig=None, **options):
        return hpcjob_command(
            *arguments, "-n", self.namespace, kubeconfig=kubeconfig or self.kubeconfig, **options
        )


def _seat(pod):
    return pod["metadata"]["labels"][GROUP_LABEL], pod["metadata"]["labels"][INDEX_LABEL]

import itertools
import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest

from hpcjob_cli.sandbox.binaries import fetch
from hpcjob_operator.kube.paths import JOBS, PODS
from tests.harness.api import Cluster, eventually
from tests.harness.rig import CHART, SYSTEM
from tests.manifests import container, template
from tests.shared_data import ROOT, missing

HERE = Path(__file__).parent
BASE_IMAGE = os.environ.get("KIND_BASE_IMAGE", "python:3.11-slim")
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
ON_THE_CONTROL_PLANE = {
    "nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
    "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
    "resources": {"requests": {"cpu": "100m"}},
}
_numbers = itertools.count(1)


def shell(script, **spec):
    """A pod template that runs `script`, and does not linger once it is deleted."""
    main = container(image=BASE_IMAGE, command=["sh", "-c", script])
    return template(containers=[main], terminationGracePeriodSeconds=1, **spec)


class Kind:
    def __init__(self, folder):
        self.name, self.kubeconfig = f"hpcjob-{secrets.token_hex(2)}", folder / "kubeconfig"
        self.small = [f"{self.name}-worker", f"{self.name}-worker3"]
        self.large = [f"{self.name}-worker{number}" for number in (2, 4, 5)]
        self.values = folder / "values.json"
        programs = [fetch()] if shutil.which("kind") else [fetch(), fetch(("kubernetes-kind",))]
        self._environment = {
            **os.environ,
            "KUBECONFIG": str(self.kubeconfig),
            "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
        }

    def run(self, *command):
        done = subprocess.run(
            list(map(str, command)), env=self._environment, text=True, capture_output=True
        )
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def load(self, image, nodes):
        self.run(
            "kind", "load", "docker-image", image, "--name", self.name, "--nodes", ",".join(nodes)
        )

    def helm(self, verb, *options):
        common = ("-n", SYSTEM, "-f", self.values, "--wait", "--timeout=3m")
        self.run("helm", verb, "hpcjob", CHART, *common, *options)


@pytest.fixture(scope="package")
def kind(tmp_path_factory):
    if (
        not shutil.which("docker")
        or subprocess.run(["docker", "info"], capture_output=True).returncode
    ):
        missing("the kind tests need a Docker engine, and none answers")
    made = Kind(tmp_path_factory.mktemp("kind"))
    image = f"hpcjob:{made.name}"
    made.run("docker", "build", "--tag", image, ROOT)
    try:
        options = ["--name", made.name, "--config", ROOT / "examples" / "kind" / "cluster.yaml"]
        if node_image := os.environ.get("KIND_NODE_IMAGE"):
            options += ["--image", node_image]
        made.run("kind", "create", "cluster", *options)
        made.load(image, [f"{made.name}-control-plane", made.small[0]])
        made.run("kubectl", "wait", "nodes", "--all", "--for=condition=Ready", "--timeout=180s")
        # Off the workers, so that stopping one takes nothing else with it.
        patch = json.dumps(
            {"spec": {"template": {"spec": {"nodeSelector": ON_THE_CONTROL_PLANE["nodeSelector"]}}}}
        )
        made.run("kubectl", "-n", "kube-system", "patch", "deployment", "coredns", "--patch", patch)
        made.run("kubectl", "create", "namespace", SYSTEM)
        made.run("kubectl", "label", "namespace", SYSTEM, *map("=".join, RESTRICTED.items()))
        values = {
            "image": {"tag": made.name},
            "defaultPartition": {"spec": {"preemption": "LowerPriority"}},
            "labeller": {
                "enabled": True,
                "nodeSelector": {"kubernetes.io/hostname": made.small[0]},
            },
        }
        made.values.write_text(json.dumps(values | ON_THE_CONTROL_PLANE))
        made.helm("install")
        made.run("kubectl", "-n", "kube-system", "rollout", "status", "deployment/coredns")
        yield made
    finally:
        made.run("kind", "delete", "cluster", "--name", made.name)
        made.run("docker", "image", "rm", image)


@pytest.fixture(scope="package")
def mpi_image(kind):
    if not (image := os.environ.get("KIND_MPI_IMAGE")):
        image = "hpcjob-mpi:test"
        kind.run("docker", "build", "--tag", image, "--file", HERE / "Dockerfile.mpi", HERE)
    kind.load(image, kind.small)
    return image


@pytest.fixture
def cluster(kind):
    tenant = Cluster(kind.kubeconfig, f"test-{next(_numbers)}", patience=180)
    tenant.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": tenant.namespace}})
    yield tenant
    print(kind.run("kubectl", "-n", tenant.namespace, "get", "hpcjobs,pods,events", "-o", "wide"))
    tenant.call("DELETE", tenant.path(JOBS))
    eventually(lambda: not tenant.list(PODS), 180)

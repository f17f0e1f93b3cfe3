"""The chart on a bare control plane, where no pod runs but every object is validated."""

import json

import pytest
import yaml

from hpcjob_cli.sandbox.control_plane import ControlPlane
from hpcjob_cli.sandbox.nodes import simulated_node
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import JOBS, NODES, PARTITIONS, Resource
from hpcjob_operator.view.nodes import SHAPE_KEYS
from tests import manual
from tests.harness.api import Cluster, eventually, hpcjob_command
from tests.harness.rig import CHART, SYSTEM, token_of, tool
from tests.manifests import hpcjob, stranger

CRDS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions")
EVERYTHING = [f"--set={value}=true" for value in ("labeller.enabled", "monitoring.dashboard")]


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as running:
        yield running


def helm(plane, verb, *options, **more):
    chart = [] if verb == "uninstall" else [CHART]
    return tool(plane, "helm", verb, "hpcjob", *chart, "-n", SYSTEM, *options, **more)


@pytest.fixture
def cluster(plane):
    """With the chart freshly installed, CRDs included."""
    tool(plane, "kubectl", "delete", "crds", "--all")
    helm(plane, "install", "--create-namespace", *EVERYTHING)
    yield Cluster(plane.kubeconfig)
    helm(plane, "uninstall", "--ignore-not-found")


def test_crds_are_upgraded_and_survive_an_uninstall_with_their_jobs(plane, cluster):
    partition = cluster.get(PARTITIONS, "default")
    assert partition["spec"]["default"]
    cluster.create(hpcjob("kept"))
    path = CRDS.path(None, "hpcjobs.hpcjob.dev")
    current = cluster.call("GET", path)["spec"]["versions"]
    cluster.call(
        "PATCH",
        path,
        {"spec": {"versions": [current[0] | {"additionalPrinterColumns": []}]}},
        fieldManager="helm",
    )
    helm(plane, "upgrade", "--force-conflicts", "--set=defaultPartition.spec.order=Slowdown")
    assert cluster.call("GET", path)["spec"]["versions"] == current
    upgraded = cluster.get(PARTITIONS, "default")
    assert (upgraded["metadata"]["uid"], upgraded["spec"]["order"]) == (
        partition["metadata"]["uid"],
        "Slowdown",
    )
    helm(plane, "uninstall")
    assert cluster.get(JOBS, "kept")
    helm(plane, "install")
    assert cluster.get(PARTITIONS, "default")


def test_the_first_upgrade_can_change_or_remove_the_default_partition(plane, cluster):
    helm(plane, "upgrade", "--set=defaultPartition.enabled=false")
    assert cluster.list(PARTITIONS) == []
    helm(plane, "upgrade", "--set=defaultPartition.spec.preemption=LowerPriority")
    assert cluster.get(PARTITIONS, "default")["spec"]["preemption"] == "LowerPriority"


def test_values_are_checked_and_those_in_the_manual_render(plane):
    assert "replicsa" in helm(plane, "template", "--set=replicsa=1", check=False).stderr
    assert len(manual.chart_values()) >= 2
    for values in manual.chart_values():
        assert helm(plane, "template", "--values=-", input=values).stdout
    monitoring = [
        f"--set=monitoring.{what}=true" for what in ("serviceMonitor", "alerts", "dashboard")
    ]
    rendered = {
        obj["kind"]: obj
        for obj in yaml.safe_load_all(helm(plane, "template", *monitoring).stdout)
        if obj
    }
    assert (
        rendered["ServiceMonitor"]["spec"]["selector"]["matchLabels"].items()
        <= rendered["Service"]["metadata"]["labels"].items()
    )
    assert rendered["PrometheusRule"]["spec"]["groups"][0]["rules"]
    assert json.loads(rendered["ConfigMap"]["data"]["hpcjob.json"])["panels"]


def test_the_labeller_can_change_only_its_labels_on_only_its_node(plane, cluster):
    cluster.create(simulated_node("own"), simulated_node("other"))
    pod = stranger("labeller", "own", serviceAccountName="hpcjob-labeller")
    pod["metadata"]["namespace"] = SYSTEM
    bound = {
        "kind": "Pod",
        "apiVersion": "v1",
        "name": "labeller",
        "uid": cluster.create(pod)["metadata"]["uid"],
    }
    labeller = Cluster(
        plane.write_kubeconfig(
            "labeller", token_of(plane, "hpcjob-labeller", SYSTEM, boundObjectRef=bound)
        )
    )

    def refusal(node, **patch):
        try:
            labeller.call("PATCH", NODES.path(None, node), patch, dryRun="All")
        except ApiError as error:
            return error.message
        return ""

    shape = {"labels": {SHAPE_KEYS[0]: "2"}}
    eventually(lambda: "only the node that it runs on" in refusal("other", metadata=shape))
    assert refusal("own", metadata=shape) == ""
    for patch in (
        {"metadata": {"labels": {"topology.hpcjob.dev/switch-0": "mine"}}},
        {"metadata": {"labels": {"kubernetes.io/os": None}}},
        {"metadata": {"annotations": {"any": "thing"}}},
        {"spec": {"unschedulable": True}},
    ):
        assert "only the labels for sockets" in refusal("own", **patch)


def test_without_the_crds_the_operator_says_what_to_do(plane):
    tool(plane, "kubectl", "delete", "crds", "--all")
    done = hpcjob_command("operator", kubeconfig=plane.kubeconfig)
    assert (done.returncode, "install the chart" in done.stderr) == (1, True)

"""The faults. Each takes the storm, does its harm, and leaves what it can to be healed later."""

import signal

from hpcjob_operator.kube.paths import JOBS, NODES, PODS
from hpcjob_operator.view.nodes import SWITCH
from tests.harness.api import eventually
from tests.manifests import stranger

WRITES = (
    "POST .*/pods\\?",
    "POST .*/binding",
    "PUT .*/hpcjobs/.*/status",
    "DELETE .*/pods/",
    "POST .*/services",
)


def kill_leader(storm):
    storm.leader().stop()


def stop_leader(storm):
    storm.leader().stop(signal.SIGTERM)


def kill_leader_at_a_write(storm):
    process = storm.leader().process
    storm.proxy.inject(storm.rng.choice(WRITES), skip=storm.rng.randrange(4), after=process.stop)


def freeze_leader(storm):
    """Until the standby has taken over."""
    frozen = storm.leader()
    frozen.process.popen.send_signal(signal.SIGSTOP)
    standby = next(replica for replica in storm.replicas if replica is not frozen)
    try:
        eventually(lambda: storm.revive() or storm.leads(standby), 90)
    finally:
        frozen.process.popen.send_signal(signal.SIGCONT)


def restart_api_server(storm):
    storm.rig.plane.processes["second-apiserver"].stop()
    storm.start_second_api_server()


def refuse_writes(storm):
    code = storm.rng.choice([409, 429, 500, 503])
    storm.proxy.inject(storm.rng.choice(WRITES), code=code, times=storm.rng.randint(1, 12))


def lose_replies(storm):
    pattern = storm.rng.choice([*WRITES, "PUT .*/leases/"])
    storm.proxy.inject(pattern, lose_reply=True, times=storm.rng.randint(1, 4))


def cut_watches(storm):
    storm.proxy.cut()


def expire_a_watch(storm):
    plural = storm.rng.choice(["pods", "nodes", "hpcjobs"])
    with storm.proxy.gap(plural, in_stream=storm.rng.random() < 0.5):
        {"pods": delete_a_pod, "nodes": lose_a_node, "hpcjobs": delete_a_job}[plural](storm)


def lose_a_node(storm):
    node = storm.rng.choice(storm.nodes)
    storm.cluster.delete(NODES, node["metadata"]["name"])
    storm.later(lambda: storm.cluster.create(node))


def node_not_ready(storm):
    storm.cluster.set_ready(node := storm.any_node(), False)
    storm.later(lambda: storm.cluster.set_ready(node, True))


def relabel_a_node(storm):
    storm.cluster.patch(
        NODES,
        storm.any_node(),
        metadata={"labels": {f"{SWITCH}0": f"leaf{storm.rng.randrange(8)}"}},
    )


def drain_a_node(storm):
    cluster, node = storm.cluster, storm.any_node()
    cluster.patch(NODES, node, spec={"unschedulable": True})
    storm.later(lambda: cluster.patch(NODES, node, spec={"unschedulable": False}))
    for pod in cluster.list(PODS, fieldSelector=f"spec.nodeName={node},status.phase=Running"):
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod["metadata"]["name"]},
        }
        cluster.call("POST", cluster.path(PODS, pod["metadata"]["name"], "eviction"), eviction)


def delete_a_pod(storm):
    storm.cluster.remove(storm.any_running_pod())


def kubelet_refuses_a_pod(storm):
    storm.cluster.set_pod(storm.any_running_pod(), phase="Failed", reason="OutOfcpu")


def forge_a_pod(storm):
    labels = storm.any_running_pod()["metadata"]["labels"]
    forged = storm.cluster.create(
        stranger(f"forged-{storm.injected.total()}", storm.any_node(), labels=labels)
    )
    storm.later(lambda: storm.cluster.remove(forged))


def rival_takes_a_node(storm):
    rival = storm.cluster.create(
        stranger(f"rival-{storm.injected.total()}", storm.any_node(), cpu=6)
    )
    storm.later(lambda: storm.cluster.remove(rival))


def _any_running_job(storm):
    return storm.any_running_pod()["metadata"]["labels"]["hpcjob.dev/job"]


def delete_a_job(storm):
    storm.cluster.delete(JOBS, _any_running_job(storm))


def suspend_a_job(storm):
    storm.cluster.patch(JOBS, name := _any_running_job(storm), spec={"suspend": True})
    storm.later(lambda: storm.cluster.patch(JOBS, name, spec={"suspend": False}))


def shrink_a_job(storm):
    name = storm.any_running_pod("whole=true")["metadata"]["labels"]["hpcjob.dev/job"]
    groups = storm.cluster.get(JOBS, name)["spec"]["groups"]
    storm.cluster.patch(JOBS, name, spec={"groups": [*groups[:-1], groups[-1] | {"nodes": 1}]})


SLOW = (kill_leader, kill_leader_at_a_write, freeze_leader, restart_api_server)
"""Each of these stops scheduling for many seconds."""
_OF_THE_API = (stop_leader, *[refuse_writes] * 2, *[lose_replies] * 2, cut_watches, expire_a_watch)
_OF_NODES = (lose_a_node, node_not_ready, relabel_a_node, drain_a_node)
_OF_PODS = (delete_a_pod, kubelet_refuses_a_pod, forge_a_pod, rival_takes_a_node)
_OF_JOBS = (delete_a_job, suspend_a_job, shrink_a_job)
QUICK = (*_OF_THE_API, *_OF_NODES, *_OF_PODS, *_OF_JOBS)

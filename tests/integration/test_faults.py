"""The Failure rows of the peers' faults, and faults of the API server and the operator."""

import asyncio
import signal

import pytest

from hpcjob_operator.jobs.ids import Ids
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.paths import CONFIG_MAPS, JOBS, LEASES, NAMESPACES, NODES, PODS
from hpcjob_operator.view.nodes import SHAPE_KEYS, SWITCH
from hpcjob_selector.record import ids
from hpcjob_selector.record.ports import PortTable
from tests.harness.api import eventually
from tests.harness.rig import SYSTEM, token_of
from tests.manifests import group, hpcjob, leaves, ours, priority_class, stranger, template

CREATE = r"POST .*/pods\?fieldValidation"
COMMIT = "PUT .*/hpcjobs/.*/status"
BIND = "POST .*/binding"
DELETE = "DELETE .*/pods/"


def only_its_gang_is_left(cluster, name):
    status = cluster.wait(name, "Running")
    eventually(lambda: len(cluster.pods(name)) == len(cluster.nodes_of(name)))
    return status


def last_words(operator):
    return [line for line in operator.log() if line["message"] == "cannot go on"][-1]


def kill_at(proxy, operator, step, when, skip=0):
    """Returns what waits for the kill, and starts the operator again."""
    fault = proxy.inject(
        step, skip=skip, **{when: operator.stop}, **({"code": 503} if when == "before" else {})
    )

    def revive():
        eventually(lambda: fault.hits and not operator.alive)
        operator.start()

    return revive


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    ("step", "skip"),
    [(CREATE, 2), (COMMIT, 0), (BIND, 1), (COMMIT, 1)],
    ids=["create", "commit", "bind", "running"],
)
def test_a_kill_at_any_step_of_a_start_loses_nothing(cluster, operator, proxy, step, skip, when):
    cluster.add_nodes(leaves(3))
    revive = kill_at(proxy, operator, step, when, skip)
    cluster.create(hpcjob("gang", nodes=3))
    revive()
    assert only_its_gang_is_left(cluster, "gang")["attempt"] == 1


@pytest.mark.parametrize(
    ("step", "when"), [(COMMIT, "before"), (COMMIT, "after"), (DELETE, "after")]
)
@pytest.mark.parametrize("action", ["stop", "preempt", "shrink"])
def test_a_kill_while_stopping_preempting_or_shrinking_loses_nothing(
    cluster, operator, proxy, action, step, when
):
    cluster.add_nodes(leaves(3))
    cluster.create(
        priority_class("urgent", 9),
        ours("HPCPartition", "main", default=True, preemption="LowerPriority"),
    )
    cluster.wait_until_seen(hpcjob("probe", partition="main", priorityClassName="urgent"), "Now")
    cluster.run(hpcjob("old", nodes=3))
    revive = kill_at(proxy, operator, step.replace("hpcjobs/.*", "hpcjobs/old"), when)
    cluster.create(
        hpcjob("new", nodes=2, **({"priorityClassName": "urgent"} if action == "preempt" else {}))
    )
    if action == "stop":
        cluster.set_pod(cluster.pods("old")[0], 1)
    elif action == "shrink":
        cluster.patch(JOBS, "old", spec={"groups": [group(nodes=1)]})
    revive()
    only_its_gang_is_left(cluster, "new")
    cluster.wait(
        "old", {"stop": "Failed", "preempt": "Pending", "shrink": "Running"}[action], attempt=1
    )
    assert len(cluster.pods("old")) == (action != "preempt")


@pytest.mark.parametrize(
    "fault",
    [{"lose_reply": True}, {"code": 429}, {"code": 500}, {"code": 503, "times": 7}],
    ids=str,
)
def test_every_write_of_a_start_survives_a_fault(cluster, proxy, fault):
    cluster.add_nodes(leaves(2))
    faults = [proxy.inject(step, **fault) for step in ("POST .*/services", CREATE, COMMIT, BIND)]
    cluster.create(hpcjob("gang", nodes=2))
    assert only_its_gang_is_left(cluster, "gang")["attempt"] == 1
    assert all(fault.hits for fault in faults)


@pytest.mark.parametrize("in_stream", [True, False])
def test_a_job_deleted_during_a_gap_gives_up_its_hold(cluster, proxy, operator, in_stream):
    cluster.add_nodes(leaves(2))
    cluster.run(hpcjob("running", nodes=1))
    cluster.queue(hpcjob("head", nodes=2), says="first in line")
    cluster.queue(hpcjob("behind", nodes=1), "Priority")
    with proxy.gap("hpcjobs", in_stream):
        cluster.delete(JOBS, "head")
    cluster.wait("behind", "Running")
    cluster.queue(hpcjob("later", nodes=1))
    assert operator.alive


def test_a_pod_that_comes_and_goes_unseen_during_a_gap_is_missed(cluster, proxy):
    cluster.add_nodes(leaves(2))
    with proxy.gap("pods"):
        cluster.create(hpcjob("gang", nodes=2))
        cluster.remove(cluster.bound_pods("gang")[0])
    assert only_its_gang_is_left(cluster, "gang")["attempt"] == 2


def test_a_job_that_breaks_the_planner_stops_no_other(cluster):
    cluster.add_nodes(leaves(1, 1))
    term = {"matchExpressions": [{"key": f"{SWITCH}0", "operator": "In", "values": ["leaf0"]}]}
    liking = [{"weight": 2**63 - 1, "preference": term}] * 2
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": liking}}
    spread = {"maxSkew": "9" * 30, "topologyKey": "kubernetes.io/hostname"}
    spread |= {"whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}
    cluster.create(hpcjob("heavy", nodes=1, pod=template(affinity=affinity)))
    cluster.create(hpcjob("skewed", nodes=1, pod=template(topologySpreadConstraints=[spread])))
    for name in ("heavy", "skewed"):
        cluster.wait(name, "Failed", reason="Invalid")
    cluster.run(hpcjob("fine", nodes=2))


def test_a_number_too_large_to_send_fails_the_job_and_frees_its_nodes(cluster):
    cluster.add_nodes(leaves(1))
    cluster.create(hpcjob("huge", nodes=1, pod=template(activeDeadlineSeconds=1e20)))
    cluster.wait("huge", "Failed", reason="Invalid", says="64-bit")
    cluster.run(hpcjob("next", nodes=1))


def test_a_record_too_large_to_store_is_refused_before_any_pod_is_made(cluster, proxy):
    long = ".".join(["n" * 60] * 4)
    cluster.add_nodes(
        [{**node, "metadata": {"name": f"{n}.{long}"}} for n, node in enumerate(leaves(4300))]
    )
    cluster.create(hpcjob("vast", nodes=4300))
    cluster.wait("vast", "Failed", reason="Invalid", says="use fewer nodes")
    assert proxy.count(CREATE) == 0


def test_a_used_up_family_of_ids_is_followed_by_a_new_one(cluster, monkeypatch):
    monkeypatch.setattr(ids, "LAST_COUNTER", 2)

    async def take_from_two_rivals():
        async with Client(str(cluster.kubeconfig)) as client:
            rivals = [Ids(client, cluster.namespace, PortTable()) for _ in range(2)]
            return await asyncio.gather(*(rival.take() for rival in rivals for _ in range(3)))

    taken = asyncio.run(take_from_two_rivals())
    assert len(set(taken)) == 6
    assert {job_id >> 16 for job_id in taken} == {1, 2, 3, 4}


def test_an_expired_list_token_starts_the_list_again(cluster, proxy):
    cluster.add_nodes(leaves(510))
    expiry = proxy.inject(r"GET /api/v1/nodes\?.*continue=", code=410)
    with proxy.gap("nodes"):
        cluster.delete(NODES, "n1")
    eventually(lambda: cluster.nodes_seen() == 509)
    assert expiry.hits


def test_the_api_server_restarts_under_a_running_job(cluster, rig, operator):
    cluster.add_nodes(leaves(2))
    running = cluster.run(hpcjob("running", nodes=1))
    rig.plane.processes["kube-apiserver"].stop()
    rig.plane.start_api_server()
    cluster.run(hpcjob("after", nodes=1))
    assert (operator.alive, cluster.status("running")) == (True, running)
    rig.proxy.denied.clear()  # The server refuses everyone until it has read the roles.


def test_a_rotated_token_is_picked_up(cluster, rig, proxy, operator):
    cluster.add_nodes(leaves(1))
    rig.plane.write_kubeconfig(
        "operator",
        token := token_of(rig.plane, "hpcjob", SYSTEM, expirationSeconds=7300),
        proxy.url,
        SYSTEM,
    )
    proxy.only_token = token
    try:
        proxy.cut()
        cluster.run(hpcjob("after", nodes=1))
    finally:
        proxy.only_token = None
    assert any(code == 401 for _, code in proxy.requests)


def test_a_node_that_is_briefly_not_ready_changes_nothing(cluster):
    cluster.add_nodes(leaves(2))
    running = cluster.run(hpcjob("steady", nodes=2))
    cluster.set_ready("n1", False)
    cluster.wait_until_seen(hpcjob("probe"), "Later", "1 not ready")
    cluster.set_ready("n1", True)
    cluster.queue(hpcjob("other"))
    assert cluster.status("steady") == running


def test_a_lost_node_requeues_the_whole_gang_under_the_same_constraint(cluster):
    cluster.add_nodes(leaves(2, 3, 1))
    cluster.run(hpcjob("tight", nodes=2, placement={"within": "leaf"}))
    cluster.delete(NODES, "n2")
    assert "restarts" not in cluster.wait("tight", "Running", attempt=2)
    assert cluster.nodes_of("tight") == ["n3", "n4"]


def test_peers_that_fail_first_do_not_hide_that_a_node_died(cluster):
    def heartbeat(node, second):
        spec = {"renewTime": f"2030-01-01T00:00:{second:02}.000000Z"}
        cluster.call("PATCH", LEASES.path("kube-node-lease", node), {"spec": spec})

    cluster.add_nodes(leaves(4))
    for node in ("n1", "n2", "n3", "n4"):
        metadata = {"name": node, "namespace": "kube-node-lease"}
        cluster.create({"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata})
        heartbeat(node, 0)
    cluster.run(hpcjob("victim", nodes=2))
    cluster.run(hpcjob("culprit", nodes=2))
    for name in ("victim", "culprit"):
        cluster.set_pod(cluster.pods(name)[0], 1)
    seconds = iter(range(1, 60))
    eventually(
        lambda: heartbeat("n4", next(seconds, 0)) or cluster.status("culprit")["phase"] == "Failed"
    )
    assert cluster.status("victim")["phase"] == "Running"
    cluster.set_ready("n2", False)
    assert "restarts" not in cluster.wait("victim", "Running", attempt=2)


@pytest.mark.parametrize(
    ("requeue", "phase", "attempt"), [(True, "Running", 2), (False, "Failed", 1)]
)
def test_an_eviction_requeues_unless_the_job_says_not_to(cluster, requeue, phase, attempt):
    cluster.add_nodes(leaves(3))
    cluster.run(hpcjob("drained", nodes=2, requeue=requeue))
    cluster.patch(NODES, "n1", spec={"unschedulable": True})
    cluster.wait_until_seen(hpcjob("probe", nodes=3), "Later", "cordoned")
    name = cluster.pods("drained")[0]["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    cluster.call("POST", cluster.path(PODS, name, "eviction"), eviction)
    cluster.wait("drained", phase, attempt=attempt)
    eventually(lambda: "PodLost" in cluster.events("drained"))


def test_a_pod_that_exits_cleanly_because_it_was_deleted_is_no_success(cluster):
    cluster.add_nodes(leaves(1))
    cluster.create(hpcjob("polite", nodes=1, pod=template(manual=True)))
    [pod] = cluster.bound_pods("polite")
    cluster.delete(PODS, pod["metadata"]["name"])
    cluster.set_pod(pod, 0)
    cluster.wait("polite", "Starting", attempt=2)


def test_a_succeeded_pod_that_is_tidied_away_still_counts_after_a_restart(cluster, operator):
    cluster.add_nodes(leaves(2))
    cluster.run(hpcjob("uneven", nodes=2))
    cluster.set_pod(early := cluster.pods("uneven")[0], 0)
    cluster.remove(early)
    cluster.wait("uneven", succeededPods="worker-0")
    operator.restart()
    assert cluster.finish("uneven")["attempt"] == 1


def test_a_pod_with_our_labels_is_not_ours(cluster):
    cluster.add_nodes(leaves(2))
    running = cluster.run(hpcjob("real", nodes=1))
    labels = cluster.pods("real")[0]["metadata"]["labels"]
    forged = cluster.create(stranger("forged", "n2", cpu=8, labels=labels, manual=True))
    cluster.wait_until_seen(hpcjob("probe", pod=template(cpu=1)), "Later")
    cluster.set_pod(forged, 1)
    cluster.run(hpcjob("next", nodes=1))
    assert cluster.status("real") == running
    assert "deletionTimestamp" not in cluster.get(PODS, "forged")["metadata"]


def test_relabelling_nodes_leaves_busy_ones_busy(cluster):
    cluster.add_nodes(leaves(2))
    running = cluster.run(hpcjob("running", nodes=2))
    for node in ("n1", "n2"):
        labels = {
            f"{SWITCH}0": node,
            f"{SWITCH}2": "core",
            SHAPE_KEYS[0]: "nonsense",
            SHAPE_KEYS[1]: "9" * 60,
        }
        cluster.patch(NODES, node, metadata={"labels": labels})
    eventually(
        lambda: [leaf["path"][0] for leaf in cluster.ask(type="Nodes")["leaves"]] == ["core"] * 2
    )
    cluster.queue(hpcjob("other"))
    assert cluster.status("running") == running


def test_deleting_a_namespace_frees_its_jobs_nodes(cluster):
    cluster.add_nodes(leaves(1))
    doomed = hpcjob("doomed", nodes=1)
    doomed["metadata"]["namespace"] = namespace = cluster.new_namespace()
    cluster.run(doomed)
    cluster.queue(hpcjob("next", nodes=1))
    cluster.delete(NAMESPACES, namespace)
    cluster.wait("next", "Running", timeout=90)


@pytest.mark.parametrize("slow", ["/api/v1/pods", "/api/v1/nodes", "/hpcjobs"])
def test_nothing_is_decided_until_every_list_is_read(cluster, operator, proxy, slow):
    cluster.add_nodes(leaves(2))
    cluster.create(stranger("other", "n2", cpu=8))
    cluster.wait_until_seen(hpcjob("probe", nodes=2), "Later")
    running = cluster.run(hpcjob("running", nodes=1))
    others = [path for path in ("/api/v1/pods", "/api/v1/nodes") if path != slow]
    with operator.away():
        cluster.create(hpcjob("waiting", nodes=1))
        proxy.requests.clear()
        proxy.inject(
            rf"GET .*{slow}\?limit=500",
            before=lambda: eventually(lambda: all(proxy.count(rf"GET {p}\?") for p in others)),
        )
    cluster.wait("waiting", "Pending", reason="Resources")
    assert (cluster.status("running"), proxy.count(CREATE)) == (running, 0)


@pytest.mark.tampers
def test_a_record_that_cannot_be_read_is_left_alone_and_stops_nothing_else(cluster, operator):
    cluster.add_nodes(leaves(3))
    for name in ("newer", "broken"):
        cluster.run(hpcjob(name, nodes=1))
    with operator.away():
        newer = cluster.patch(
            JOBS, "newer", "status", status={"allocation": {"version": 99, "novelty": True}}
        )
        cluster.patch(JOBS, "broken", "status", status={"allocation": {"nodeList": "n[1-"}})
    cluster.run(hpcjob("fine", nodes=1))
    cluster.queue(hpcjob("no-room", nodes=1))
    assert cluster.get(JOBS, "newer") == newer
    eventually(
        lambda: "version 99" in cluster.events("newer").get("Unreadable", {}).get("message", "")
    )
    eventually(
        lambda: "nodeList" in cluster.events("broken").get("Unreadable", {}).get("message", "")
    )
    cluster.delete(JOBS, "broken")
    cluster.wait("no-room", "Running")


@pytest.mark.tampers
def test_of_two_records_that_conflict_the_later_is_requeued(cluster, operator):
    cluster.add_nodes(leaves(2))
    first = cluster.run(hpcjob("first", nodes=1))
    cluster.create(hpcjob("second", nodes=1, pod=template(manual=True)))
    cluster.bound_pods("second")
    with operator.away():
        cluster.patch(JOBS, "second", "status", status={"allocation": first["allocation"]})
    cluster.wait("second", "Pending", reason="Conflict")
    assert cluster.status("first") == first


def test_ids_are_not_reused_even_if_the_stored_family_is_lost(cluster, operator):
    first = cluster.queue(hpcjob("first"), "NeverFits")
    with operator.away():
        cluster.call("DELETE", CONFIG_MAPS.path(SYSTEM, "hpcjob-state"))
    assert cluster.queue(hpcjob("second"), "NeverFits")["jobId"] == (first["jobId"] | 0xFFFF) + 2


def test_a_background_task_that_dies_takes_the_process_down(cluster, operator, proxy):
    proxy.inject(r"GET /api/v1/nodes\?watch", code=200)  # A reply that is no stream of events.
    proxy.cut("nodes")
    assert operator.process.popen.wait(30) == 1
    assert "KeyError" in last_words(operator)["exc_info"]
    operator.process.log.write_text("")


class TestTwoReplicas:
    @pytest.fixture
    def replicas(self, cluster, rig, operator):
        cluster.add_nodes(leaves(3))
        operator.stop()
        pair = [
            rig.replica(f"{cluster.namespace}-{name}", "--leader-election").start() for name in "ab"
        ]
        assert [replica.metrics()["hpcjob_leader",] for replica in pair] == [1, 0]
        yield pair
        for replica in pair:
            replica.stop()
        cluster.call("DELETE", LEASES.path(SYSTEM, "hpcjob"))

    def test_a_clean_stop_releases_the_lease_to_the_standby(self, cluster, proxy, replicas):
        leader, standby = replicas
        running = cluster.run(hpcjob("before", nodes=1))
        released = []
        proxy.inject(
            "PUT .*/leases/hpcjob",
            after=lambda: released.append(
                cluster.get(LEASES, "hpcjob", SYSTEM)["spec"].get("holderIdentity")
            ),
            times=99,
        )
        assert leader.stop(signal.SIGTERM) == 0
        cluster.run(hpcjob("after", nodes=1))
        assert (standby.metrics()["hpcjob_leader",], cluster.status("before")) == (1, running)
        assert not all(released)

    def test_a_leader_that_is_frozen_and_thawed_does_no_harm(self, cluster, proxy, replicas):
        leader, _ = replicas
        freeze = proxy.inject(
            CREATE, after=lambda: leader.process.popen.send_signal(signal.SIGSTOP)
        )
        cluster.create(hpcjob("caught", nodes=3))
        running = cluster.wait("caught", "Running", timeout=60)
        writes = proxy.count(f"{COMMIT}|{BIND}")
        leader.process.popen.send_signal(signal.SIGCONT)
        assert (freeze.hits, leader.process.popen.wait(30)) == (1, 1)
        assert "Lease was not renewed" in last_words(leader)["error"]
        assert proxy.count(f"{COMMIT}|{BIND}") == writes
        assert only_its_gang_is_left(cluster, "caught") == running

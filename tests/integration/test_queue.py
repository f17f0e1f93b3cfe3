"""Order, backfill, time, tenancy and preemption, with the Queue rows of the peers' faults."""

from datetime import UTC, datetime, timedelta

import pytest

from hpcjob_operator.kube.paths import JOBS, NAMESPACES, NODES, PARTITIONS, RESERVATIONS
from hpcjob_operator.objects import condition
from tests.harness.api import eventually
from tests.manifests import group, hpcjob, leaves, ours, priority_class, stranger, template


def time_of(text):
    return datetime.fromisoformat(text)


def soon(**delta):
    return (datetime.now(UTC) + timedelta(**delta)).strftime("%Y-%m-%dT%H:%M:%SZ")


def inside(namespace, job):
    return job | {"metadata": job["metadata"] | {"namespace": namespace}}


def default_partition(cluster, **spec):
    cluster.create(ours("HPCPartition", "main", default=True, **spec))
    eventually(lambda: cluster.get(PARTITIONS, "main").get("status"))


def test_a_job_that_never_fits_holds_nothing(cluster):
    cluster.add_nodes(leaves(3))
    assert "hold" not in cluster.queue(hpcjob("four", nodes=4), "NeverFits", says="4 requested")
    cluster.run(hpcjob("one", nodes=1))
    eventually(lambda: cluster.events("four").get("NeverFits", {}).get("type") == "Warning")


@pytest.mark.parametrize("limit", [{}, {"timeLimit": "1h"}], ids=["no limits", "limits"])
def test_small_jobs_that_keep_coming_do_not_starve_a_large_one(cluster, operator, limit):
    cluster.add_nodes(leaves(4))
    for number in range(4):
        cluster.run(hpcjob(f"today-{number}", nodes=1, **limit))
    assert (
        cluster.queue(hpcjob("large", nodes=4, **limit), says="first in line")["hold"]["nodeList"]
        == "n[1-4]"
    )
    for number in range(4):
        cluster.create(hpcjob(f"later-{number}", nodes=1, **limit))
        if number == 2:
            operator.restart()
        cluster.finish(f"today-{number}")
    cluster.wait("large", "Running")
    assert {cluster.status(f"later-{number}").get("attempt", 0) for number in range(4)} == {0}


def test_only_a_job_that_ends_in_time_fills_the_gap(cluster):
    cluster.add_nodes(leaves(2))
    running = cluster.run(hpcjob("running", nodes=1, timeLimit="1h"))
    ends = time_of(running["startTime"]) + timedelta(hours=1)
    head = cluster.queue(hpcjob("head", nodes=2), says="first in line")
    assert time_of(head["estimatedStartTime"]) == ends
    cluster.queue(
        hpcjob("long", nodes=1, timeLimit="2h"), "Priority", says=f"held for job {head['jobId']}"
    )
    answer = cluster.ask(type="Explain", job="long")
    assert answer["advice"] == ["lower timeLimit to 59m"]
    assert cluster.ask(type="Explain", job="head")["inTheWay"] == [
        {"jobId": running["jobId"], "name": "running", "until": head["estimatedStartTime"]}
    ]
    assert time_of(cluster.run(hpcjob("short", nodes=1, timeLimit="20m"))["vacateBy"]) == ends
    assert cluster.status("long")["phase"] == "Pending"


def test_a_start_that_cannot_be_known_is_said_to_be_unknown(cluster):
    cluster.add_nodes(leaves(2))
    cluster.run(hpcjob("endless", nodes=1))
    assert "estimatedStartTime" not in cluster.queue(
        hpcjob("head", nodes=2), says="start is unknown"
    )
    cluster.queue(hpcjob("short", nodes=1, timeLimit="1m"), "Priority")
    cluster.patch(JOBS, "endless", spec={"timeLimit": "3h"})
    eventually(lambda: "estimatedStartTime" in cluster.status("head"))
    cluster.wait("short", "Running")


def test_more_time_for_a_job_in_a_gap_does_not_delay_the_head(cluster):
    quick = template(terminationGracePeriodSeconds=0)
    cluster.add_nodes(leaves(2))
    cluster.run(hpcjob("running", nodes=1, timeLimit="7s", pod=quick))
    cluster.queue(hpcjob("head", nodes=2), says="first in line")
    cluster.run(hpcjob("greedy", nodes=1, timeLimit="3s", pod=quick))
    cluster.patch(JOBS, "greedy", spec={"timeLimit": "1h"})
    cluster.wait("running", "Failed", reason="TimeLimit", says="7s")
    cluster.wait("head", "Running")
    eventually(
        lambda: (
            "outlasted the gap" in cluster.events("greedy").get("Preempted", {}).get("message", "")
        )
    )


def test_a_pod_that_ends_wakes_the_planner_and_heartbeats_do_not(cluster, operator):
    cluster.add_nodes(leaves(1))
    blocker = cluster.create(stranger("other", "n1", cpu=8))
    cluster.wait_until_seen(job := hpcjob("waiting", nodes=1), "Later")
    cluster.queue(job)
    passes = operator.metrics()["hpcjob_selection_seconds_count",]
    for second in range(20):
        beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": soon(seconds=second)}
        cluster.patch(NODES, "n1", "status", status={"conditions": [beat]})
    cluster.add_nodes(leaves(1, 1, cpu="0")[1:])  # Once it is seen, the heartbeats have been.
    assert operator.metrics()["hpcjob_selection_seconds_count",] <= passes + 2
    cluster.set_pod(blocker, 0)
    cluster.wait("waiting", "Running")


def test_preemption_takes_one_victim_where_one_will_do_and_none_in_vain(cluster):
    cluster.add_nodes(leaves(3, 3))
    cluster.create(priority_class("urgent", 100))
    default_partition(cluster, preemption="LowerPriority")
    urgent = {"priorityClassName": "urgent"}
    for name, nodes, fields in (
        ("a", "n1", urgent),
        ("b", "n2", {}),
        ("c", "n3", {}),
        ("d", "n4", urgent),
        ("e", "n[5-6]", {}),
    ):
        cluster.run(
            hpcjob(
                name, nodes=2 if "[" in nodes else 1, placement={"requiredNodes": nodes}, **fields
            )
        )
    cluster.queue(hpcjob("three", nodes=3, placement={"within": "leaf"}, **urgent))
    assert {cluster.status(name)["phase"] for name in "abcde"} == {"Running"}
    cluster.delete(JOBS, "three")
    cluster.run(hpcjob("two", nodes=2, placement={"within": "leaf"}, **urgent))
    assert cluster.nodes_of("two") == ["n5", "n6"]
    assert cluster.pods("two")[0]["spec"]["priority"] == 100
    assert [cluster.status(name)["phase"] for name in "abcde"] == ["Running"] * 4 + ["Pending"]
    eventually(lambda: "Preempted" in cluster.events("e"))


def test_suspending_frees_the_nodes_and_resuming_prefers_them(cluster):
    cluster.add_nodes(leaves(2, 3))
    cluster.run(hpcjob("filler", nodes=2))
    first = cluster.run(hpcjob("paused", nodes=2, timeLimit="1h"))
    eventually(lambda: datetime.now(UTC) - time_of(first["startTime"]) > timedelta(seconds=1))
    cluster.patch(JOBS, "paused", spec={"suspend": True})
    assert cluster.wait("paused", "Suspended", formerNodes="n[3-4]")["timeUsed"] != "0s"
    eventually(lambda: not cluster.pods("paused"))
    cluster.finish("filler")
    cluster.wait_until_seen(hpcjob("probe", nodes=5), "Now")
    cluster.patch(JOBS, "paused", spec={"suspend": False})
    second = cluster.wait("paused", "Running", jobId=first["jobId"], attempt=2)
    assert cluster.nodes_of("paused") == ["n3", "n4"]
    until = time_of(cluster.ask(type="Explain", job="paused")["until"])
    assert until - time_of(second["startTime"]) < timedelta(hours=1)


def test_shrinking_ends_the_highest_ranks_and_frees_their_nodes(cluster):
    cluster.add_nodes(leaves(2, 2))
    cluster.run(hpcjob("elastic", nodes=4))
    cluster.queue(hpcjob("next", nodes=2))
    cluster.patch(JOBS, "elastic", spec={"groups": [group(nodes=2)]})
    cluster.wait("next", "Running")
    status = cluster.wait("elastic", "Running", attempt=1)
    assert cluster.nodes_of("elastic") == ["n1", "n2"]
    assert [status["allocation"][key] for key in ("nodeCount", "cpus", "switches", "cores")] == [
        2,
        16,
        [1, 1],
        "0-15",
    ]
    cluster.finish("elastic")


def test_a_gang_that_does_not_start_in_time_gives_its_nodes_back(cluster):
    cluster.add_nodes(leaves(1))
    cluster.create(hpcjob("stuck", nodes=1, startTimeout="2s", pod=template(manual=True)))
    [pod] = cluster.bound_pods("stuck")
    pulling = {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}
    state = {
        "name": "main",
        "image": "any",
        "imageID": "",
        "ready": False,
        "restartCount": 0,
        "state": pulling,
    }
    cluster.set_pod(pod, phase="Pending", containerStatuses=[state])
    cluster.wait("stuck", "Starting", says="no such image")
    cluster.wait("stuck", "Pending", reason="StartTimeout", says="no such image")


def test_dependencies_wait_latch_and_fail(cluster):
    cluster.add_nodes(leaves(2))
    cluster.queue(
        hpcjob("solve", after=[{"job": "mesh"}, {"job": "fetch"}]),
        "Dependency",
        says="no job is named mesh",
    )
    cluster.queue(hpcjob("rescue", after=[{"job": "mesh", "outcome": "Failed"}]), "Dependency")
    cluster.create(hpcjob("mesh", ttlSecondsAfterFinished=0, pod=template(seconds=0)))
    eventually(lambda: not cluster.get(JOBS, "mesh"))
    cluster.wait("rescue", "Failed", reason="Dependency", says="had to have Failed")
    cluster.wait("solve", "Pending", dependenciesMet=["mesh:Succeeded"])
    cluster.create(hpcjob("fetch", pod=template(seconds=0)))
    cluster.wait("solve", "Running")


def test_a_leaf_limit_gives_way_after_its_wait(cluster):
    cluster.add_nodes(leaves(2, 2))
    cluster.queue(
        hpcjob("hard", nodes=3, placement={"leafSwitches": {"max": 1}}),
        "NeverFits",
        says="at most 1 leaves",
    )
    cluster.queue(
        hpcjob("soft", nodes=3, placement={"leafSwitches": {"max": 1, "wait": "3s"}}),
        says="accepts more leaves",
    )
    assert cluster.wait("soft", "Running")["allocation"]["switches"] == [2, 1]


def test_maintenance_keeps_jobs_out_and_requeues_those_without_a_limit(cluster):
    cluster.add_nodes(leaves(1))
    cluster.create(
        ours(
            "HPCReservation",
            "repair",
            type="Maintenance",
            nodeList="N1,n9",
            start=soon(hours=1),
            duration="1h",
        )
    )
    status = eventually(lambda: cluster.get(RESERVATIONS, "repair").get("status"))
    assert (status["phase"], status["nodes"], status["conditions"][0]["message"]) == (
        "Upcoming",
        1,
        "there is no node n9",
    )
    long = cluster.queue(hpcjob("long", nodes=1, timeLimit="2h"), "Reservation", says="repair")
    assert time_of(long["estimatedStartTime"]) == time_of(
        cluster.get(RESERVATIONS, "repair")["spec"]["start"]
    ) + timedelta(hours=1)
    cluster.delete(JOBS, "long")
    cluster.run(hpcjob("endless", nodes=1))
    cluster.patch(RESERVATIONS, "repair", spec={"start": soon(seconds=2), "duration": "2s"})
    eventually(
        lambda: (
            "reservation repair has begun"
            in cluster.events("endless").get("Preempted", {}).get("message", "")
        )
    )
    cluster.wait("endless", "Running", attempt=2)


def test_an_access_reservation_is_for_the_namespaces_that_it_names(cluster):
    cluster.add_nodes(leaves(2))
    team = cluster.new_namespace(team="physics")
    selector = {"matchLabels": {"team": "physics"}}
    cluster.create(
        ours(
            "HPCReservation",
            "course",
            type="Access",
            nodeList="n2",
            start=soon(),
            duration="1h",
            namespaceSelector=selector,
        )
    )
    cluster.queue(
        hpcjob("intruder", nodes=1, reservation="course"), "Forbidden", says="closed to namespace"
    )
    cluster.queue(hpcjob("wide", nodes=2), "Reservation")
    assert (
        cluster.run(inside(team, hpcjob("student", nodes=1, reservation="course")))["allocation"][
            "nodeList"
        ]
        == "n2"
    )


def test_no_field_gets_a_job_around_its_partitions_rules(cluster):
    cluster.add_nodes(leaves(4))
    cluster.create(priority_class("gold", 9))
    limits = [{"resources": {"cpu": 16}}]
    default_partition(
        cluster,
        priorityClasses=[],
        maxTimeLimit="1h",
        limits=limits,
        namespaceSelector={"matchLabels": {"hpc": "yes"}},
    )
    cluster.queue(
        hpcjob("first", nodes="1-4", pod=template(cpu="1m")),
        "Forbidden",
        says="closed to namespace",
    )
    cluster.patch(NAMESPACES, cluster.namespace, metadata={"labels": {"hpc": "yes"}})
    assert cluster.wait("first", "Running", timeLimit="1h")["allocation"]["nodeCount"] == 2
    cluster.queue(hpcjob("gold", priorityClassName="gold"), "Forbidden", says="PriorityClass gold")
    cluster.queue(
        hpcjob("sly", pod=template(priorityClassName="gold")),
        "Forbidden",
        says="PriorityClass gold",
    )
    cluster.queue(hpcjob("long", timeLimit="2h"), "Forbidden", says="at most 1h")
    cluster.queue(
        hpcjob("lost", partition="other"), "Partition", says="no usable HPCPartition other"
    )
    cluster.queue(hpcjob("weightless"), "Quota", says="must request some")
    assert "hold" not in cluster.queue(
        hpcjob("over", nodes=1), "Quota", says="8 requested, 16 in use, 16 allowed"
    )
    cluster.run(inside(cluster.new_namespace(hpc="yes"), hpcjob("neighbour", nodes=2)))
    cluster.patch(JOBS, "first", spec={"timeLimit": "9h"})
    cluster.wait("first", observedGeneration=2, timeLimit="1h")
    cluster.finish("first")
    cluster.wait("over", "Running")


def test_a_change_of_the_rules_reaches_jobs_that_already_wait(cluster):
    cluster.add_nodes(leaves(1))
    default_partition(cluster)
    window = {"type": "Access", "nodeList": "n1", "start": soon(days=9), "duration": "1h"}
    cluster.create(ours("HPCReservation", "course", **window))
    cluster.run(hpcjob("running", nodes=1))
    cluster.queue(hpcjob("long", nodes=1, timeLimit="2h"))
    cluster.queue(hpcjob("reserved", nodes=1, timeLimit="1h", reservation="course"))
    cluster.queue(hpcjob("plain", nodes=1))
    cluster.patch(PARTITIONS, "main", spec={"maxTimeLimit": "1h"})
    cluster.wait("long", reason="Forbidden", says="at most 1h")
    cluster.delete(RESERVATIONS, "course")
    cluster.wait("reserved", reason="Reservation", says="no usable HPCReservation")
    cluster.delete(PARTITIONS, "main")
    cluster.wait("plain", partition="default")
    cluster.finish("running")
    cluster.wait("long", "Running")


def test_a_partition_reports_its_load_and_what_is_misconfigured(cluster):
    cluster.add_nodes(leaves(3))
    default_partition(cluster)
    cluster.run(hpcjob("running", nodes=2))
    cluster.queue(hpcjob("waiting", nodes=2))
    counts = {"nodes": 3, "idleNodes": 1, "runningJobs": 1, "pendingJobs": 1}
    eventually(lambda: cluster.get(PARTITIONS, "main")["status"].items() >= counts.items())
    cluster.create(
        ours(
            "HPCPartition",
            "other",
            default=True,
            placementSets=["rak"],
            defaultTimeLimit="2h",
            maxTimeLimit="1h",
        )
    )
    ready = eventually(lambda: condition(cluster.get(PARTITIONS, "other"), "Ready"))
    assert (ready["status"], ready["reason"]) == ("False", "SecondDefault")
    assert "has the label rak" in ready["message"]
    assert "exceeds maxTimeLimit" in ready["message"]
    assert condition(cluster.get(PARTITIONS, "main"), "Ready")["status"] == "True"


def test_waiting_jobs_wait_without_writes(cluster, proxy):
    cluster.add_nodes(leaves(1))
    cluster.run(hpcjob("running", nodes=1, timeLimit="1h"))
    waiting = [cluster.queue(hpcjob(f"waiting-{number}", nodes=1)) for number in range(3)]
    writes = proxy.count("PUT .*/waiting-")
    for number in range(3):
        cluster.set_pod(cluster.create(stranger(f"brief-{number}", "n1", manual=True)), 0)
        cluster.queue(hpcjob(f"barrier-{number}", nodes=9), "NeverFits")
    assert [cluster.status(f"waiting-{number}") for number in range(3)] == waiting
    assert proxy.count("PUT .*/waiting-") == writes

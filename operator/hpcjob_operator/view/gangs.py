"""Our own pods: which gang each belongs to, and how it is doing."""

from enum import Enum, auto
from sys import intern
from typing import NamedTuple

from hpcjob_operator.objects import (
    API_VERSION,
    ATTEMPT_LABEL,
    EXCLUSIVE_ANNOTATION,
    GANG_LABEL,
    GATE,
    GROUP_LABEL,
    INDEX_LABEL,
    OWN_CONTAINERS_ANNOTATION,
    SCHEDULER_NAME,
    Json,
    condition,
    controller_of,
    dig,
)

_DISRUPTIONS = ("Evicted", "Preempting", "Terminated", "Shutdown", "NodeShutdown", "NodeLost")


class State(Enum):
    WAITING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    REFUSED = auto()
    """By the kubelet, before anything ran."""
    DISRUPTED = auto()

    @property
    def final(self) -> bool:
        return self not in (State.WAITING, State.RUNNING)


class GangPod(NamedTuple):
    uid: str
    name: str
    job: str
    gang: str
    attempt: str
    group: str
    ordinal: int
    exclusive: bool
    node: str | None
    gated: bool
    released: bool
    """Whether it is bound, or left to kube-scheduler."""
    unschedulable: bool
    state: State
    detail: str
    """Why it is in that state, for messages."""
    live: bool
    """Whether anything of it may still run, be it only an injected sidecar."""
    deleting: bool
    gone: bool = False

    def following(self, earlier: "GangPod | None") -> "GangPod":
        """The first outcome stands: deleting a pod changes its exit codes, not what happened."""
        if earlier and earlier.state.final:
            return self._replace(state=earlier.state, detail=earlier.detail)
        return self

    def vanished(self) -> "GangPod":
        gone = self._replace(state=State.DISRUPTED, detail="was deleted", live=False, gone=True)
        return gone.following(self)


def pod_name(job: str, group: str, ordinal: int | str, gang: str) -> str:
    return f"{job}-{group}-{ordinal}-{gang}"


def job_key(namespace: str, name: str, uid: str) -> str:
    return f"{namespace}/{name}/{uid}"


def booking_key(job: str, gang: str) -> str:
    return f"{job}/{gang}"


def gang_pod(obj: Json) -> GangPod | None:
    """None unless the owner, the labels and the name all agree: labels alone prove nothing."""
    metadata, spec = obj["metadata"], obj["spec"]
    labels = metadata.get("labels") or {}
    if GANG_LABEL not in labels:
        return None
    owner = controller_of(obj)
    group, index = labels.get(GROUP_LABEL, ""), labels.get(INDEX_LABEL, "")
    gang = labels[GANG_LABEL]
    if (owner.get("apiVersion"), owner.get("kind")) != (API_VERSION, "HPCJob"):
        return None
    expected = index.isdecimal() and pod_name(owner["name"], group, int(index), gang)
    if metadata["name"] != expected:
        return None
    state, detail = _state(obj)
    return GangPod(
        uid=metadata["uid"],
        name=metadata["name"],
        job=intern(job_key(metadata["namespace"], owner["name"], owner["uid"])),
        gang=intern(gang),
        attempt=labels.get(ATTEMPT_LABEL, ""),
        group=intern(group),
        ordinal=int(index),
        exclusive=dig(metadata, "annotations", EXCLUSIVE_ANNOTATION) == "true",
        node=(node := spec.get("nodeName")) and intern(node),
        gated=(gated := {"name": GATE} in (spec.get("schedulingGates") or ())),
        released="nodeName" in spec or not (gated or spec.get("schedulerName") == SCHEDULER_NAME),
        unschedulable=condition(obj, "PodScheduled").get("reason") == "Unschedulable",
        state=state,
        detail=detail[:500],
        live=not (has_ended(obj) or _all_containers_ended(obj)),
        deleting="deletionTimestamp" in metadata,
    )


def has_ended(pod: Json) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def _all_containers_ended(pod: Json) -> bool:
    """The kubelet reports this a moment before it changes the phase."""
    states = dig(pod, "status", "containerStatuses") or ()
    ended = [dig(state, "state", "terminated") for state in states]
    restarts = pod["spec"].get("restartPolicy") != "Never"
    return bool(ended) and all(end and not (restarts and end["exitCode"]) for end in ended)


def _state(pod: Json) -> tuple[State, str]:
    status = pod.get("status") or {}
    phase, reason = status.get("phase"), status.get("reason") or ""
    words = ": ".join(filter(None, (reason, status.get("message"))))
    disruption = condition(pod, "DisruptionTarget")
    deleting = "deletionTimestamp" in pod["metadata"]
    # The condition alone can be a false alarm: an eviction may yet be abandoned.
    if disruption.get("status") == "True" and (deleting or has_ended(pod)):
        cause = disruption.get("message") or disruption.get("reason")
        return State.DISRUPTED, f"was disrupted: {cause}"
    if deleting:
        return State.DISRUPTED, "was deleted"
    if phase == "Failed" and reason:
        # The kubelet also says Evicted when a pod outgrows its own storage limit.
        outgrown = reason == "Evicted" and "exceed" in words and "limit" in words
        if outgrown or reason == "DeadlineExceeded":
            return State.FAILED, f"failed: {words}"
        if reason in _DISRUPTIONS:
            return State.DISRUPTED, f"was stopped: {words}"
        return State.REFUSED, f"was refused by the kubelet: {words}"
    return _state_of_containers(pod, status)


def _state_of_containers(pod: Json, status: Json) -> tuple[State, str]:
    """Only the template's own containers count, so that an injected sidecar cannot hang a job."""
    phase = status.get("phase")
    own = (dig(pod["metadata"], "annotations", OWN_CONTAINERS_ANNOTATION) or "").split(",")
    states = {s["name"]: s.get("state") or {} for s in status.get("containerStatuses") or ()}
    ends = {name: dig(states, name, "terminated") for name in own}
    if phase == "Succeeded" or all(end and end["exitCode"] == 0 for end in ends.values()):
        return State.SUCCEEDED, ""
    initial = status.get("initContainerStatuses") or ()
    if phase == "Failed":
        ends |= {state["name"]: dig(state, "state", "terminated") for state in initial}
    if phase == "Failed" or pod["spec"].get("restartPolicy") == "Never":
        for name, end in ends.items():
            if end and end["exitCode"]:
                code, cause = end["exitCode"], end.get("message") or end.get("reason") or "Error"
                return State.FAILED, f"failed: container {name} exited with {code}: {cause.strip()}"
    if phase == "Failed":
        return State.FAILED, "failed"
    waits = [dig(state, "state", "waiting") for state in initial]
    waits += [dig(states, name, "waiting") for name in own]
    stuck = next((wait for wait in waits if wait and wait.get("message")), None)
    if phase == "Running":
        return State.RUNNING, ""
    return State.WAITING, (stuck or condition(pod, "PodScheduled")).get("message") or ""

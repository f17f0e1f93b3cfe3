"""Reads what must happen to a job next from its spec, its pods and the time. It changes nothing."""

from collections.abc import Iterator
from functools import cached_property
from math import inf
from typing import NamedTuple

from hpcjob_operator.api.base import span
from hpcjob_operator.api.durations import seconds
from hpcjob_operator.api.phases import Cause, Phase
from hpcjob_operator.jobs.job import Job
from hpcjob_operator.jobs.transitions import Change, Event
from hpcjob_operator.objects import timestamp
from hpcjob_operator.view.gangs import GangPod, State, pod_name
from hpcjob_operator.world import World
from hpcjob_selector import Allocation, Partition
from hpcjob_selector.placement import Seat
from hpcjob_selector.record import hostlist
from hpcjob_selector.selection.shrink import shrink

SCHEDULER_PATIENCE = 10
"""How long kube-scheduler may call a released pod unschedulable. Its claims may be on their way."""

_CANCELLED = Change(Event.FAILED, Cause.CANCELLED, "it was cancelled")
_SUSPENDED = Change(Event.SUSPENDED, Cause.SUSPENDED, "set suspend to false to resume it")


def next_change(world: World, job: Job, now: float) -> Change | None:
    status = job.status
    if status.phase.finished:
        return None
    if not job.blueprint:
        return Change(Event.FAILED, Cause.INVALID, job.fault)
    if status.phase.holds_nodes:
        return Roster(world, job).next_change(now)
    if job.cancelled:
        return _CANCELLED
    if job.spec.suspend != (status.phase is Phase.SUSPENDED):
        return _SUSPENDED if job.spec.suspend else Change(Event.RESUMED)
    return _settle_dependencies(world, job, now) or job.verdict


def _settle_dependencies(world: World, job: Job, now: float) -> Change | None:
    unmet, met = world.unmet_dependencies(job), []
    for other in unmet:
        found = world.named.get((job.namespace, other.job))
        if found and found.status.phase.finished:
            if other.outcome not in (found.status.phase, "Finished"):
                message = (
                    f"job {other.job} has {found.status.phase}, and it had to have {other.outcome}"
                )
                return Change(Event.FAILED, Cause.DEPENDENCY, message)
            met.append(f"{other.job}:{other.outcome}")
    if not met:
        return None
    latched = [*(job.status.dependencies_met or ()), *met]
    return Change(Event.NOTED, facts={"dependencies_met": latched, "queued_time": timestamp(now)})


def interrupted(job: Job, cause: Cause, message: str, avoid: tuple[str, ...] = ()) -> Change:
    """For what is not the program's fault."""
    if job.status.phase is Phase.RUNNING and not job.spec.requeue:
        return Change(Event.FAILED, cause, f"{message}, and requeue is false")
    backs_off = job.status.phase is not Phase.RUNNING and cause is not Cause.PREEMPTED
    return Change(Event.REQUEUED, cause, message, avoid=avoid, backs_off=backs_off)


class Member(NamedTuple):
    seat: Seat
    name: str
    pod: GangPod | None
    state: State


class Roster:
    """The pods that a committed attempt should have, and how each is doing."""

    def __init__(self, world: World, job: Job) -> None:
        self._world, self._job = world, job

    @cached_property
    def members(self) -> list[Member]:
        job = self._job
        pods = self._world.workloads.pods_of.get(job.key, {})
        succeeded = set(hostlist.expand(job.status.succeeded_pods or ""))
        created = job.start.created or {} if job.start else {}
        members = []
        for seat in self._world.ledger.bookings[job.booking].seats.values():
            name = pod_name(job.name, seat.share.name, seat.ordinal, job.gang)
            if succeeded and _short_name(seat) in succeeded:
                state = State.SUCCEEDED
            elif pod := pods.get(name):
                state = pod.state if pod.node in (None, seat.node) else State.DISRUPTED
            else:
                # The watch may be behind what we have just made.
                expected = name in created or name in job.released
                state = State.WAITING if expected else State.DISRUPTED
            members.append(Member(seat, name, pods.get(name), state))
        return members

    def having(self, *states: State) -> Iterator[Member]:
        return (member for member in self.members if member.state in states)

    def next_change(self, now: float) -> Change | None:
        job = self._job
        deciding = self.members[:1] if job.spec.framework == "MPI" else self.members
        if all(member.state is State.SUCCEEDED for member in deciding):
            return Change(Event.SUCCEEDED)
        if job.cancelled:
            return _CANCELLED
        if job.spec.suspend:
            return _SUSPENDED
        return (
            self._follow_spec()
            or job.verdict
            or self._trouble()
            or self._progress()
            or self._overdue(now)
        )

    def _follow_spec(self) -> Change | None:
        job, world = self._job, self._world
        if job.status.observed_generation == job.generation or not job.placement:
            return None
        limit = world.rulebook.time_limit(job.status.partition or "", job.spec)
        facts: dict[str, object] = {"time_limit": limit}
        most = {group.name: span(group.nodes).most for group in job.spec.groups if group.nodes}
        if any(len(share.pods) > most.get(share.name, inf) for share in job.placement.shares):
            policy = world.queue.policies.get(job.status.partition or "")
            smaller = shrink(
                world.ledger, policy.partition if policy else Partition(), job.placement, most
            )
            facts["allocation"] = Allocation.of(smaller).to_dict()
        return Change(Event.NOTED, facts=facts | {"observed_generation": job.generation})

    def _trouble(self) -> Change | None:
        """Whatever else went wrong outranks an exit code: peers fail when one of them is lost."""
        job, inventory = self._job, self._world.ledger.inventory
        unfinished = [member for member in self.members if member.state is not State.SUCCEEDED]
        for member in unfinished:
            if not inventory.get(member.seat.node):
                return interrupted(job, Cause.NODE_LOST, f"node {member.seat.node} was removed")
        for member in self.having(State.REFUSED):
            return interrupted(job, Cause.POD_REFUSED, _told(member), (member.seat.node,))
        lost = next(self.having(State.DISRUPTED), None)
        failed = next(self.having(State.FAILED), None)
        for member in unfinished if failed else filter(None, [lost]):
            if (node := inventory.get(member.seat.node)) and not node.ready:
                return interrupted(job, Cause.NODE_LOST, f"node {node.name} is not ready")
        if lost:
            return interrupted(job, Cause.POD_LOST, _told(lost))
        return self._program_failed(failed) if failed else None

    def _program_failed(self, member: Member) -> Change:
        restarts = self._job.status.restarts or 0
        if restarts >= self._job.spec.max_restarts:
            return Change(Event.FAILED, Cause.POD_FAILED, _told(member))
        facts = {"restarts": restarts + 1}
        return Change(Event.REQUEUED, Cause.POD_FAILED, _told(member), facts, backs_off=True)

    def _progress(self) -> Change | None:
        status = self._job.status
        waiting = list(self.having(State.WAITING))
        if status.phase is Phase.STARTING and not waiting:
            return Change(Event.RAN)
        # Without a note of it, a restart would take a pod that was tidied away for a lost one.
        done = list(self.having(State.SUCCEEDED))
        if any(member.pod and member.pod.deleting | member.pod.gone for member in done):
            names = hostlist.compress(_short_name(member.seat) for member in done)
            if names != status.succeeded_pods:
                return Change(Event.NOTED, facts={"succeeded_pods": names})
        stuck = next((member for member in waiting if member.pod and member.pod.detail), None)
        if stuck and status.phase is Phase.STARTING and not status.message and not _is_gated(stuck):
            return Change(Event.NOTED, facts={"message": _told(stuck, "waits: ")})
        return None

    def refused_by_scheduler(self) -> list[Member]:
        waiting = self.having(State.WAITING)
        return [
            each for each in waiting if each.pod and each.pod.unschedulable and not each.pod.node
        ]

    def deadline(self) -> float:
        job, status = self._job, self._job.status
        if status.phase is Phase.RUNNING:
            return job.ends + 1  # The start is stored rounded down.
        placed = status.scheduled_time.timestamp() if status.scheduled_time else -inf
        gap_closes = status.vacate_by.timestamp() - job.plans.grace if status.vacate_by else inf
        refusal_stands = job.refused_since + SCHEDULER_PATIENCE
        return min(placed + 1 + seconds(job.spec.start_timeout), gap_closes, refusal_stands)

    def _overdue(self, now: float) -> Change | None:
        job = self._job
        if now < self.deadline():
            return None
        if job.status.phase is Phase.RUNNING:
            return Change(
                Event.FAILED, Cause.TIME_LIMIT, f"it reached its limit of {job.status.time_limit}"
            )
        if refused := self.refused_by_scheduler():
            message = _told(refused[0], "was refused by kube-scheduler: ")
            return interrupted(job, Cause.POD_REFUSED, message, tuple(m.seat.node for m in refused))
        late = list(self.having(State.WAITING))
        culprit = next((member for member in late if member.pod and member.pod.detail), late[0])
        message = _told(culprit, "did not run in time: ").removesuffix(": ")
        return interrupted(job, Cause.START_TIMEOUT, message, tuple(m.seat.node for m in late))


def _is_gated(member: Member) -> bool:
    return bool(member.pod and not member.pod.node and not member.pod.unschedulable)


def _short_name(seat: Seat) -> str:
    return f"{seat.share.name}-{seat.ordinal}"


def _told(member: Member, lead: str = "") -> str:
    detail = member.pod.detail if member.pod else "" if lead else "is missing"
    if member.pod and member.pod.node not in (None, member.seat.node):
        detail = f"was bound to {member.pod.node} by someone else"
    return f"pod {member.name} on {member.seat.node} {lead}{detail}"

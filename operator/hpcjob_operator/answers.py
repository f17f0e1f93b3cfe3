"""The answers to users' questions, as JSON. They name other namespaces' jobs by id only."""

from collections import defaultdict
from dataclasses import asdict, replace
from math import inf
from time import time

import numpy as np

from hpcjob_operator.advice import advice
from hpcjob_operator.api.phases import Cause, Phase
from hpcjob_operator.jobs.job import Job
from hpcjob_operator.objects import Json, timestamp
from hpcjob_operator.view.rulebook import Blocked
from hpcjob_operator.view.rules import rules_of
from hpcjob_operator.world import World
from hpcjob_selector import Allocation, Partition, Reason
from hpcjob_selector.arrays import Bools
from hpcjob_selector.queue import model
from hpcjob_selector.queue.outlook import Outlook, Verdict, outlook
from hpcjob_selector.record import hostlist
from hpcjob_selector.selection.eligibility import READY

JOBS_NAMED = 50
_IN_ORDER = (READY, *rules_of({}).rules_for_now)


class QuestionError(Exception):
    pass


def _when(seconds: float) -> str | None:
    return timestamp(seconds).strftime("%Y-%m-%dT%H:%M:%SZ") if abs(seconds) < inf else None


def plan(world: World, job: Job, now: float) -> Json:
    """For a job that waits, or that would if it were submitted now."""
    # The planner's quota check finds a job by its key.
    known = job.key in world.jobs
    world.jobs[job.key] = job
    try:
        queued = world.as_waiting(job) if job.blueprint else Blocked(Cause.INVALID, job.fault)
        if isinstance(queued, Blocked):
            found, changes = _blocked(queued), []
        else:
            found = outlook(world.queue, queued, now)
            changes = [] if found.verdict is Verdict.NOW else list(advice(world.queue, queued, now))
            found = _with_pause(job, found, now)
    finally:
        if not known:
            del world.jobs[job.key]

    def named(run: model.Running) -> Json:
        name = {"name": world.job_of(run.job).name} if run.job.namespace == job.namespace else {}
        return {"jobId": run.job.id, **name, "until": _when(run.ends)}

    return {
        "name": job.name,
        "verdict": found.verdict.value,
        "reason": str(found.cause),
        "allocation": Allocation.of(found.placement).to_dict() if found.placement else None,
        "reasons": [
            {key: value for key, value in asdict(reason).items() if value is not None}
            for reason in found.reasons
        ],
        # A job that waits only for pods to exit has no time to go by.
        "estimatedStartTime": None if found.reasons and found.start <= now else _when(found.start),
        "inTheWay": [named(run) for run in found.in_the_way[-JOBS_NAMED:]],
        "advice": changes,
    }


def _blocked(blocked: Blocked) -> Outlook:
    hopeless = blocked.cause in (Cause.FORBIDDEN, Cause.INVALID)
    reasons = (Reason("admission", blocked.message),)
    return Outlook(Verdict.NEVER if hopeless else Verdict.LATER, blocked.cause, reasons)


def _with_pause(job: Job, found: Outlook, now: float) -> Outlook:
    """Counts in that the job is suspended, or backs off."""
    until, cause = inf, Reason(Cause.SUSPENDED, "it is suspended: resume it")
    if not job.spec.suspend:
        until = job.status.backs_off_until
        cause = Reason(job.status.reason, f"it backs off after a setback: {job.status.message}")
    if found.verdict is Verdict.NEVER or until <= now:
        return found
    reasons, start = (cause, *found.reasons), max(found.start, until)
    return replace(found, verdict=Verdict.LATER, cause=cause.check, reasons=reasons, start=start)


def explain(world: World, namespace: str, name: str) -> Json:
    if not (job := world.named.get((namespace, name))):
        raise QuestionError(f"there is no HPCJob {name} in namespace {namespace}")
    status = job.status
    if job.unreadable:
        raise QuestionError(f"the operator leaves job {name} alone: {job.unreadable}")
    stored = {"name": name, "jobId": job.id, "phase": status.phase.value}
    if status.phase not in (Phase.PENDING, Phase.SUSPENDED) or job.start:
        facts = {
            "reason": status.reason,
            "message": status.message,
            "allocation": status.allocation,
        }
        return stored | facts | {"until": _when(job.ends) if status.phase.holds_nodes else None}
    return stored | plan(world, job, time())


def queue_order(world: World) -> Json:
    return {"jobIds": [entry.job.id for entry in world.queue.in_order(time())]}


def node_states(world: World) -> dict[str, Bools]:
    """Each node is in the first state that applies."""
    inventory, queue, now = world.ledger.inventory, world.queue, time()
    nothing = np.zeros(inventory.size, bool)
    open_now = [queue.calendar.nodes(w) for w in queue.calendar.windows if w.start <= now < w.end]
    applies = {
        "busy": world.ledger.room.tenants > 0,
        "down": ~np.all([inventory.mask(rule) for rule in _IN_ORDER], axis=0),
        "reserved": np.any([nothing, *open_now], axis=0),
        "held": np.any([nothing, *(h.nodes(inventory.size) for h in queue.holds.values())], axis=0),
        "free": ~nothing,
    }
    states, taken = {}, nothing
    for state, mask in applies.items():
        states[state], taken = mask & ~taken, taken | mask
    return states


def nodes(world: World, namespace: str, partition_name: str | None) -> Json:
    """One entry per leaf: its path from the top, its nodes by state, and the asker's jobs on it."""
    policies = world.queue.policies
    if partition_name and partition_name not in policies:
        raise QuestionError(f"there is no HPCPartition {partition_name}")
    shown = policies.get(partition_name or next(iter(world.rulebook.defaults()), ""))
    partition = shown.partition if shown else Partition()
    topology = world.ledger.inventory.topology(
        partition if partition_name else Partition(levels=partition.levels)
    )
    state_of = np.empty(len(topology.member), object)
    for state, mask in node_states(world).items():
        state_of[mask] = state
    own: defaultdict[int, list[str]] = defaultdict(list)
    for key, run in world.queue.running.items():
        if run.job.namespace == namespace:
            for row in world.ledger.bookings[key].rows.tolist():
                own[row].append(world.job_of(run.job).name)
    leaves: dict[tuple[str | None, ...], dict[str, defaultdict[str, list[str]]]] = {}
    for row in topology.rows.tolist():
        leaf = leaves.setdefault(
            topology.path(row), {"nodes": defaultdict(list), "jobs": defaultdict(list)}
        )
        name = world.ledger.inventory.names[row]
        leaf["nodes"][state_of[row]].append(name)
        for job in own.get(row, ())[:JOBS_NAMED]:
            leaf["jobs"][job].append(name)
    return {
        "leaves": [
            {
                "path": list(path),
                **{
                    kind: {key: hostlist.compress(names) for key, names in by_key.items()}
                    for kind, by_key in leaf.items()
                },
            }
            for path, leaf in leaves.items()
        ]
    }

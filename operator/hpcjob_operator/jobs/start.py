"""Starts a gang that the planner has booked: create unbound, commit, bind.

Before the commit, any failure gives up the booking, which makes the pods strays to be swept.
After it, the only way back is through the status. So a crash at any point can be recovered from.
"""

import asyncio
import json
from math import inf

import numpy as np

from hpcjob_operator.api.phases import Cause
from hpcjob_operator.jobs.creation import Creation, GiveUpError
from hpcjob_operator.jobs.job import Job, Start
from hpcjob_operator.jobs.outcome import Member, Roster, interrupted
from hpcjob_operator.jobs.transitions import Change, Event
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import PODS
from hpcjob_operator.kube.slots import Urgency, for_each
from hpcjob_operator.launch.gang import Gang
from hpcjob_operator.launch.pods import Builder
from hpcjob_operator.objects import GATE, Json, dig, timestamp
from hpcjob_operator.view.gangs import State
from hpcjob_operator.world import World
from hpcjob_selector import Allocation, Placement
from hpcjob_selector.amounts import PODS as POD_SLOTS
from hpcjob_selector.selection.eligibility import READY

BIND_RETRY_DELAYS = (0.2, 0.5, 1)
LARGEST_RECORD = 1 << 20
"""etcd takes 1.5 MiB, and the spec must fit too."""


def gang_of(job: Job, placement: Placement, paths: dict[str, str], cluster_domain: str) -> Gang:
    return Gang(
        namespace=job.namespace,
        owner=job.reference,
        job_id=job.id or 0,
        attempt=job.status.attempt + 1,
        token=job.gang,
        spec=job.spec,
        needs=job.plans.needs,
        placement=placement,
        switch_paths=paths,
        cluster_domain=cluster_domain,
    )


class Starter:
    def __init__(self, world: World, client: Client, cluster_domain: str) -> None:
        self._world, self._client, self._cluster_domain = world, client, cluster_domain

    async def create(self, job: Job, start: Start, placement: Placement) -> None:
        """Afterwards either `start.created` is set, or the booking is given up."""
        blueprint, paths = job.plans, self._paths(job, placement)
        builder = Builder(gang_of(job, placement, paths, self._cluster_domain))
        creation = Creation(self._client, job, builder)
        try:
            job.record = _record_of(placement)
            await creation.run()
            start.created, blueprint.tried = creation.uids, True
        except GiveUpError as error:
            if job.start is start:
                self._world.release(
                    job, error.change if job.generation == start.generation else None
                )
        finally:
            blueprint.learn(creation.learnt)

    def _paths(self, job: Job, placement: Placement) -> dict[str, str]:
        world = self._world
        policy = world.queue.policies.get(world.queue.running[job.booking].job.partition)
        if not policy:
            return {}
        topology = world.ledger.inventory.topology(policy.partition)
        rows = world.ledger.bookings[job.booking].rows.tolist()
        return {
            name: "/".join(filter(None, topology.switches(row)))
            for name, row in zip(placement.nodes, rows, strict=True)
            if topology.member[row]
        }

    def commit(self, job: Job, start: Start, placement: Placement) -> Change | None:
        """The change that commits the gang; or none, if its nodes no longer suit it."""
        if not self._still_fits(job, placement):
            return None
        queued = self._world.queue.running[job.booking].job
        facts = {
            "allocation": job.record,
            "gang": job.gang,
            "partition": queued.partition,
            "priority": queued.priority,
            "time_limit": self._world.rulebook.time_limit(queued.partition, job.spec),
            "vacate_by": timestamp(start.vacate_by) if start.vacate_by < inf else None,
        }
        return Change(Event.PLACED, facts=facts)

    def _still_fits(self, job: Job, placement: Placement) -> bool:
        """kube-scheduler cannot see our pods until they are bound, and admission may add rules."""
        ledger = self._world.ledger
        for share in placement.shares:
            rows = ledger.bookings[job.booking].rows[share.positions]
            needs = job.plans.needs[share.name]
            taken = {name: share.pods * size for name, size in needs.requests.items() if size}
            taken |= {name: share.held[name] for name in share.held.keys() & needs.fills}
            left = [
                ledger.room.free[name][rows] + share.held.get(name, 0) - taken[name]
                for name in taken
            ]
            if np.min([ledger.room.free[POD_SLOTS][rows], *left]) < 0:
                return False
            rules = (*needs.rules.rules, *needs.rules.rules_for_now, READY)
            if not all(ledger.inventory.mask(rule)[rows].all() for rule in rules):
                return False
        return True

    def unreleased(self, job: Job) -> list[Member]:
        return [
            member
            for member in Roster(self._world, job).having(State.WAITING)
            if member.name not in job.released and not (member.pod and member.pod.released)
        ]

    async def release(self, job: Job, members: list[Member]) -> None:
        """Binds the pods, or lifts their gates. An outage is raised, to be tried again."""
        gang, created = job.gang, (job.start.created if job.start else None) or {}

        async def release(member: Member) -> None:
            pod = member.pod
            uid = created.get(member.name) or (pod.uid if pod else "")
            gated = pod.gated if pod else job.plans.needs[member.seat.share.name].gated
            for delay in (*BIND_RETRY_DELAYS, None):
                if job.gang != gang:
                    return
                try:
                    await (self._ungate if gated else self._bind)(job, member, uid)
                    job.released.add(member.name)
                    return
                except ApiError as error:
                    if error.outage:
                        raise
                    if delay is None or error.not_found:
                        raise GiveUpError(_bind_refused(job, member, error)) from None
                await asyncio.sleep(delay)

        try:
            await for_each(members, release)
        except GiveUpError as error:
            if job.gang == gang:
                job.verdict = error.change

    async def look_for_unseen(self, job: Job, members: list[Member]) -> None:
        """A pod that came and went during a gap in the watch leaves no trace in it."""
        gang = job.gang

        async def look_for(member: Member) -> None:
            found = await self._client.find(PODS.path(job.namespace, member.name))
            if not found and job.gang == gang:
                job.released.discard(member.name)

        await for_each(members, look_for)

    async def _bind(self, job: Job, member: Member, uid: str) -> None:
        path, node = PODS.path(job.namespace, member.name), member.seat.node
        binding = {"metadata": {"name": member.name, "uid": uid}, "target": {"name": node}}
        try:
            await self._client.call(
                "POST", f"{path}/binding", binding, urgency=Urgency.FINISHES_A_START
            )
        except ApiError as error:
            # The reply to an earlier try may have been lost.
            pod = await self._client.find(path) if error.conflict else None
            if dig(pod, "metadata", "uid") != uid or dig(pod, "spec", "nodeName") != node:
                raise

    async def _ungate(self, job: Job, member: Member, uid: str) -> None:
        patch = {
            "metadata": {"uid": uid},
            "spec": {"schedulingGates": [{"name": GATE, "$patch": "delete"}]},
        }
        path = PODS.path(job.namespace, member.name)
        await self._client.call("PATCH", path, patch, urgency=Urgency.FINISHES_A_START)


def _bind_refused(job: Job, member: Member, error: ApiError) -> Change:
    message = f"cannot bind pod {member.name} to {member.seat.node}: {error}"
    avoid = () if error.not_found else (member.seat.node,)
    return interrupted(job, Cause.START_FAILED, message, avoid)


def _record_of(placement: Placement) -> Json:
    record = Allocation.of(placement).to_dict()
    if (size := len(json.dumps(record))) > LARGEST_RECORD:
        message = f"its allocation would take {size >> 10} KiB, and may take {LARGEST_RECORD >> 10}"
        raise GiveUpError(Change(Event.FAILED, Cause.INVALID, f"{message}: use fewer nodes"))
    return record

"""Finds out what a template cannot say: its volumes, its neighbours, and what admission adds."""

from collections.abc import AsyncIterator
from dataclasses import replace

import numpy as np

from hpcjob_operator.api.phases import Cause
from hpcjob_operator.jobs import refusals
from hpcjob_operator.jobs.blueprint import TEMPLATE_ERRORS, labels_of
from hpcjob_operator.jobs.job import Job
from hpcjob_operator.jobs.start import gang_of
from hpcjob_operator.jobs.transitions import Change
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import CLAIMS, PODS, STORAGE_CLASSES, VOLUMES
from hpcjob_operator.launch.pods import Builder
from hpcjob_operator.objects import Json, dig
from hpcjob_operator.view.gangs import has_ended
from hpcjob_operator.view.needs import Needs, PodTerm, claims_of, pod_terms
from hpcjob_operator.view.rulebook import Blocked
from hpcjob_operator.view.rules import LabelSelector, Matches, Requirement, Rules
from hpcjob_operator.world import World
from hpcjob_selector import Placement, Preference, Rule, Shape
from hpcjob_selector.amounts import CPU, MEMORY, MILLI
from hpcjob_selector.placement import Share

RESURVEY_AFTER = 30
RESURVEY_WHILE_BLOCKED = 2
_AWAY_FROM_VOLUME = "out of reach of a volume"
_TOKEN_FILL = {CPU: MILLI, MEMORY: 1 << 30}


class _MissingClaimError(Exception):
    pass


class Surveyor:
    def __init__(self, world: World, client: Client, cluster_domain: str) -> None:
        self._world, self._client, self._cluster_domain = world, client, cluster_domain

    async def look_around(self, job: Job, now: float) -> None:
        blueprint = job.plans
        found: dict[str, Rules] = {}
        try:
            for group in blueprint.spec.groups:
                rules, unbound = await self._volumes(job.namespace, group.pod_spec)
                if unbound:
                    blueprint.learn({group.name: replace(blueprint.needs[group.name], gated=True)})
                near = [each async for each in self._neighbours(job, group.pod_spec)]
                for_now = tuple(rule for rule, weight in near if weight is None)
                likings = tuple(Preference(rule, weight) for rule, weight in near if weight)
                found[group.name] = Rules(tuple(rules), for_now, likings)
        except _MissingClaimError as missing:
            blueprint.obstacle = Blocked(
                Cause.VOLUME, f"there is no PersistentVolumeClaim {missing}"
            )
            blueprint.survey_due = now + RESURVEY_WHILE_BLOCKED
        except TEMPLATE_ERRORS as error:
            job.blueprint, job.fault = None, refusals.malformed(error).message
        except ApiError as error:
            if error.code not in (400, 422):
                raise
            job.blueprint, job.fault = None, error.message
        else:
            blueprint.surroundings, blueprint.obstacle = found, None
            blueprint.survey_due = now + RESURVEY_AFTER

    async def _volumes(self, namespace: str, spec: Json) -> tuple[list[Rule], bool]:
        """Where the claims can be mounted, and whether any needs kube-scheduler."""
        rules: list[Rule] = []
        needs_scheduler = False
        for name in claims_of(spec):
            claim = await self._client.find(CLAIMS.path(namespace, name))
            if not claim or "deletionTimestamp" in claim["metadata"]:
                raise _MissingClaimError(name)
            bound = dig(claim, "spec", "volumeName")
            volume = await self._client.find(VOLUMES.path(None, bound)) if bound else None
            needs_scheduler |= not volume or "ReadWriteOncePod" in claim["spec"]["accessModes"]
            if terms := dig(volume, "spec", "nodeAffinity", "required", "nodeSelectorTerms"):
                rules.append(Matches.any_of(terms, _AWAY_FROM_VOLUME))
            elif not volume and (kind := dig(claim, "spec", "storageClassName")):
                storage = await self._client.find(STORAGE_CLASSES.path(None, kind))
                if allowed := dig(storage, "allowedTopologies"):
                    rules.append(Matches.any_of(map(_as_node_term, allowed), _AWAY_FROM_VOLUME))
        return rules, needs_scheduler

    async def _neighbours(self, job: Job, spec: Json) -> AsyncIterator[tuple[Rule, int | None]]:
        for term in pod_terms(spec):
            key = term.term["topologyKey"]
            nodes = map(self._world.ledger.inventory.get, await self._nodes_with_pods(job, term))
            domains = frozenset(node.labels[key] for node in nodes if node and key in node.labels)
            own = (labels_of(job.name, group) for group in job.spec.groups)
            # Pods that seek their own job's have nobody to find until it starts.
            seeks_itself = any(term.selects(labels, job.namespace) for labels in own)
            if domains or (term.attracts and not seeks_itself):
                test = Requirement(key, "In" if term.attracts else "NotIn", domains)
                complaint = "ruled out by inter-pod affinity"
                yield Matches.selector(LabelSelector([test]), complaint), term.weight

    async def _nodes_with_pods(self, job: Job, term: PodTerm) -> set[str]:
        if term.selector is None:
            return set()
        namespaces = set(term.term.get("namespaces") or ())
        if (selector := term.term.get("namespaceSelector")) is not None:
            known = self._world.rulebook.namespaces.items()
            namespaces |= {
                name for name, labels in known if LabelSelector.parse(selector).matches(labels)
            }
        elif not namespaces:
            namespaces = {job.namespace}
        path = PODS.path(min(namespaces) if len(namespaces) == 1 else None)
        return {
            pod["spec"]["nodeName"]
            async for page in self._client.pages(path, labelSelector=term.selector.as_query())
            for pod in page["items"]
            if pod["metadata"]["namespace"] in namespaces
            and "nodeName" in pod["spec"]
            and not has_ended(pod)
        }

    async def try_out(self, job: Job) -> Change | None:
        """Has the API server admit one pod of each group without storing it.

        So a bad template fails before its wait, and a toleration that admission adds counts.
        """
        blueprint = job.plans
        blueprint.tried = True
        gang = gang_of(job, self._pretend_placement(job), {}, self._cluster_domain)
        for number, group in enumerate(blueprint.spec.groups):
            needs: Needs | None = blueprint.needs[group.name]
            while needs:
                builder = Builder(replace(gang, needs={**gang.needs, group.name: needs}))
                try:
                    sent = builder.pod(builder.gang.ranks[number])
                except TEMPLATE_ERRORS as error:
                    return refusals.malformed(error)
                try:
                    path = PODS.path(job.namespace)
                    pod = await self._client.call(
                        "POST", path, sent, dryRun="All", fieldValidation="Strict"
                    )
                except ApiError as error:
                    if not refusals.blames_the_template(error):
                        break
                    if not (needs := refusals.with_less_fill(needs)):
                        return refusals.change_for(error)
                else:
                    if needs.fill == blueprint.needs[group.name].fill:
                        blueprint.learn({group.name: needs.admitted(sent, pod)})
                    break
        return None

    def _pretend_placement(self, job: Job) -> Placement:
        one = np.ones(1, np.int64)
        held = {resource: one * amount for resource, amount in _TOKEN_FILL.items()}
        shares = tuple(
            Share(name, True, one - 1, one, needs.requests, held, needs.host_ports)
            for name, needs in job.plans.needs.items()
        )
        ports = list(self._world.ledger.room.ports.reservable[: job.spec.ports or 0])
        return Placement(["any-node"], shares, [], [Shape(1, 1, 1)], {}, ports, optimal=False)


def _as_node_term(allowed: Json) -> Json:
    tests = allowed.get("matchLabelExpressions") or ()
    return {"matchExpressions": [{**test, "operator": "In"} for test in tests]}

"""Creates one try's pods, unbound, with the objects that they need, and learns from admission."""

from hpcjob_operator.api.phases import Cause
from hpcjob_operator.jobs import refusals
from hpcjob_operator.jobs.blueprint import TEMPLATE_ERRORS
from hpcjob_operator.jobs.job import Job
from hpcjob_operator.jobs.transitions import Change, Event
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import PODS, SERVICES, Resource
from hpcjob_operator.kube.slots import for_each
from hpcjob_operator.launch.gang import Rank
from hpcjob_operator.launch.pods import Builder
from hpcjob_operator.objects import Json, controller_of
from hpcjob_operator.view.needs import Needs


class GiveUpError(Exception):
    """The try ends. With no change, the job goes straight back to its place in the queue."""

    def __init__(self, change: Change | None = None) -> None:
        self.change = change


class Creation:
    def __init__(self, client: Client, job: Job, builder: Builder) -> None:
        self._client, self._job, self._builder = client, job, builder
        self._generation = job.generation
        self._containers_seen: set[tuple[str, int]] = set()
        self.uids: dict[str, str] = {}
        self.learnt: dict[str, Needs] = {}

    async def run(self) -> None:
        builder = self._builder
        everything: list[Rank | tuple[Resource, Json]] = [(SERVICES, builder.service())]
        everything += [*builder.mounted_objects(), *builder.gang.ranks]
        try:
            await for_each(everything, self._create)
        except ApiError as error:
            raise GiveUpError(refusals.change_for(error)) from None

    async def _create(self, what: Rank | tuple[Resource, Json]) -> None:
        job = self._job
        if job.gone or (job.gang, job.generation) != (self._builder.gang.token, self._generation):
            raise GiveUpError
        if isinstance(what, Rank):
            await self._create_pod(what)
        elif what[0] is SERVICES:
            await self._create_service(what[1])
        else:
            await self._client.ensure(what[0].path(job.namespace), what[1])

    async def _create_pod(self, rank: Rank) -> None:
        group, path = rank.group.name, PODS.path(self._job.namespace)
        planned = self._builder.gang.needs[group]
        try:
            sent = self._builder.pod(rank)
        except TEMPLATE_ERRORS as error:
            raise GiveUpError(refusals.malformed(error)) from None
        try:
            pod = await self._client.call("POST", path, sent, fieldValidation="Strict")
        except ApiError as error:
            less = refusals.with_less_fill(planned) if refusals.blames_the_template(error) else None
            if less:
                self.learnt[group] = less
                raise GiveUpError from None
            if not error.exists:
                raise
            # An earlier try of this very request went through.
            pod = await self._client.call("GET", f"{path}/{sent['metadata']['name']}")
        self.uids[pod["metadata"]["name"]] = pod["metadata"]["uid"]
        # A group's pods come out alike, unless a webhook injects containers into only some.
        containers = len(pod["spec"]["containers"]) + len(pod["spec"].get("initContainers") or ())
        if (group, containers) not in self._containers_seen:
            self._containers_seen.add((group, containers))
            self.learnt[group] = self.learnt.get(group, planned).admitted(sent, pod)
            if self.learnt[group].outgrows(planned):
                raise GiveUpError

    async def _create_service(self, body: Json) -> None:
        name, path = self._job.name, SERVICES.path(self._job.namespace)
        while not await self._client.ensure(path, body):
            if not (service := await self._client.find(f"{path}/{name}")):
                continue
            owner = controller_of(service)
            if (owner.get("kind"), owner.get("name")) != ("HPCJob", name):
                message = f"a Service named {name} exists and is not the job's: rename one of them"
                raise GiveUpError(Change(Event.FAILED, Cause.INVALID, message))
            if service["spec"].get("selector") == body["spec"]["selector"]:
                return
            if "deletionTimestamp" in service["metadata"]:
                raise ApiError(409, f"an earlier Service named {name} is still being deleted")
            # It is an earlier attempt's, or that of a deleted job of the same name.
            await self._client.delete(f"{path}/{name}", service["metadata"]["uid"])

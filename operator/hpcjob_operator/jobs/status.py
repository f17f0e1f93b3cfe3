"""The only writer of a job's status. Each write is conditional on the version it was based on."""

from collections.abc import Callable
from time import time

from hpcjob_operator import metrics
from hpcjob_operator.api.phases import Cause
from hpcjob_operator.api.status import JobStatus
from hpcjob_operator.jobs.events import Events
from hpcjob_operator.jobs.job import Job, key_of
from hpcjob_operator.jobs.transitions import Change, Event, apply
from hpcjob_operator.kube.client import Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import JOBS
from hpcjob_operator.kube.slots import Urgency
from hpcjob_operator.launch.gang import is_gpu
from hpcjob_operator.objects import API_VERSION, Json

_NEEDS_ATTENTION = (Cause.NEVER_FITS, Cause.FORBIDDEN, Cause.PARTITION, Cause.VOLUME)


class StatusWriter:
    def __init__(
        self,
        client: Client,
        events: Events,
        observe: Callable[[Json], None],
        vanish: Callable[[str], None],
    ) -> None:
        self._client, self._events, self._observe, self._vanish = client, events, observe, vanish

    async def write(self, job: Job, change: Change) -> None:
        """Afterwards the job is up to date, whether the write or a rival came first."""
        before = job.status
        status = apply(before, change, time())
        own = {"job_id": job.id}
        if not before.phase.holds_nodes:
            own["observed_generation"] = job.generation
        status = status.model_copy(update=own)
        body = {
            "apiVersion": API_VERSION,
            "kind": "HPCJob",
            "metadata": {"name": job.name, "resourceVersion": str(job.version)},
            "status": status.model_dump(mode="json", exclude_none=True),
        }
        path = JOBS.path(job.namespace, job.name)
        urgency = Urgency.FINISHES_A_START if change.event is Event.PLACED else Urgency.NORMAL
        try:
            stored: Json | None = await self._client.call(
                "PUT", f"{path}/status", body, urgency=urgency
            )
        except ApiError as error:
            if not (error.conflict or error.not_found):
                raise
            # The rival may have been our own first try, whose reply was lost.
            stored = await self._client.find(path)
        if not stored or key_of(stored) != job.key:
            self._vanish(job.key)
            return
        if stored.get("status") == body["status"]:
            if job.verdict is change:
                job.verdict = None
            self._announce(job, before, status, change)
        self._observe(stored)

    def _announce(self, job: Job, before: JobStatus, status: JobStatus, change: Change) -> None:
        post, message = self._events.post, status.message
        match change.event:
            case Event.PLACED:
                self._announce_placement(job, before, status)
            case Event.WAITS if before.reason != status.reason:
                post(job, status.reason, message, warning=change.cause in _NEEDS_ATTENTION)
            case Event.NOTED if record := change.facts.get("allocation"):
                post(job, "Shrunk", f"it now has {record['nodeCount']} nodes: {record['nodeList']}")
            case Event.RAN:
                post(job, "Running", "all pods are running")
            case Event.REQUEUED:
                metrics.REQUEUES.labels(status.reason).inc()
                post(job, status.reason, f"requeued: {message}", warning=True)
            case Event.SUSPENDED | Event.RESUMED | Event.SUCCEEDED:
                post(job, change.event.name.title(), f"the job is now {status.phase}")
            case Event.FAILED:
                post(job, status.reason, f"failed: {message}", warning=True)

    def _announce_placement(self, job: Job, before: JobStatus, status: JobStatus) -> None:
        record = status.allocation or {}
        summary = (
            f"{record['nodeCount']} nodes, switches {record['switches']}: {record['nodeList']}"
        )
        self._events.post(job, "Scheduled", summary)
        waits = [c.last_transition_time.timestamp() for c in before.conditions if before.attempt]
        metrics.QUEUE_WAIT.observe(max(time() - max([job.submitted, *waits]), 0))
        for level, used in enumerate(record["switches"]):
            metrics.SWITCHES.labels(level).observe(used)
        for group in record["groups"]:
            if idle := [r for r in group["held"] if is_gpu(r) and r not in group["requested"]]:
                message = (
                    f"group {group['name']} takes whole nodes with {idle[0]} but requests none"
                )
                self._events.post(
                    job, "GPUsNotRequested", f"{message}, so nobody can use them", True
                )

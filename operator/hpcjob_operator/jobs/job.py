"""One HPCJob in memory: what the cluster holds, and what we are in the middle of doing to it."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from time import monotonic
from uuid import uuid4

from pydantic import ValidationError

from hpcjob_operator.api.base import complaints
from hpcjob_operator.api.durations import seconds
from hpcjob_operator.api.job import JobSpec
from hpcjob_operator.api.status import JobStatus
from hpcjob_operator.jobs.blueprint import Blueprint, InvalidJobError
from hpcjob_operator.jobs.liveness import Vigil
from hpcjob_operator.jobs.transitions import Change
from hpcjob_operator.objects import API_VERSION, CANCEL_ANNOTATION, Json, dig
from hpcjob_operator.view.gangs import booking_key, job_key
from hpcjob_operator.view.rulebook import Blocked, Terms
from hpcjob_selector import Placement

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_NEW = JobStatus()


def new_gang() -> str:
    """Every try gets its own, so that no pod of an abandoned try can pass for a later one's."""
    return "".join(secrets.choice(_LETTERS) for _ in range(5))


def key_of(obj: Json) -> str:
    metadata = obj["metadata"]
    return job_key(metadata["namespace"], metadata["name"], metadata["uid"])


@dataclass(slots=True, eq=False)
class Start:
    """From the planner's decision until the last pod is bound."""

    generation: int
    enabled_at: float
    """When the event came that let the job start, on the monotonic clock."""
    vacate_by: float
    created: dict[str, str] | None = None
    """Pod names and their UIDs, once the whole gang exists."""
    committed: bool = False


@dataclass(slots=True, eq=False)
class Job:
    namespace: str
    name: str
    uid: str
    created: float
    key: str

    version: int = 0
    generation: int = 0
    status: JobStatus = _NEW
    blueprint: Blueprint | None = None
    fault: str = ""
    """Why there is no blueprint."""
    unreadable: str = ""
    """What is wrong with the stored status. Such a job is left exactly as it is."""
    cancelled: bool = False
    gone: bool = False
    orphans_pods: bool = False

    id: int | None = None
    gang: str = field(default_factory=new_gang)
    """Of the attempt that is booked, or else of the next."""
    placement: Placement | None = None
    record: Json | None = None
    """The stored form of `placement`."""
    start: Start | None = None
    terms: Terms | Blocked | None = None
    """What the rules said when it was last queued."""
    blocked: Blocked | None = None
    verdict: Change | None = None
    """Decided, and not yet written."""
    report: Change | None = None
    """News about its wait, to be written if it still waits."""
    queued_at: float = field(default_factory=monotonic)
    refused_since: float = inf
    vigil: Vigil | None = None
    released: set[str] = field(default_factory=set)
    """Pods of this attempt that we have bound, though the watch may not show it yet."""
    stopped: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, obj: Json) -> "Job":
        metadata = obj["metadata"]
        created = datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
        return cls(metadata["namespace"], metadata["name"], metadata["uid"], created, key_of(obj))

    @classmethod
    def imagined(cls, namespace: str, name: str, spec: object, now: float) -> "Job":
        """One that is only asked about. It would come after every job that has an id."""
        uid = str(uuid4())
        job = cls(namespace, name, uid, now, job_key(namespace, name, uid), id=2**53)
        job._read_spec(spec)
        return job

    def update(self, obj: Json) -> bool:
        """False if we have seen this version, or a later one."""
        metadata = obj["metadata"]
        if int(metadata["resourceVersion"]) <= self.version:
            return False
        self.version = int(metadata["resourceVersion"])
        self.cancelled = dig(metadata, "annotations", CANCEL_ANNOTATION) == "true"
        self.gone |= "deletionTimestamp" in metadata
        self.orphans_pods |= "orphan" in (metadata.get("finalizers") or ())
        if metadata["generation"] != self.generation:
            self.generation = metadata["generation"]
            self._read_spec(obj.get("spec"))
            if not self.placement:
                self.verdict = None  # It was about the old spec.
        try:
            stored = obj.get("status")
            self.status = JobStatus.model_validate(stored, extra="ignore") if stored else _NEW
            self.unreadable = ""
        except ValidationError as error:
            self.unreadable = f"its status cannot be read: {complaints(error)}"
        self.id = self.status.job_id or self.id
        return True

    def _read_spec(self, stored: object) -> None:
        self.blueprint, self.fault = None, ""
        try:
            spec = JobSpec.model_validate(stored, extra="ignore")
            self.blueprint = Blueprint(self.namespace, self.name, spec)
        except ValidationError as error:
            self.fault = complaints(error)
        except InvalidJobError as error:
            self.fault = str(error)

    @property
    def plans(self) -> Blueprint:
        assert self.blueprint, "a job without a blueprint gets no further than Invalid"
        return self.blueprint

    @property
    def spec(self) -> JobSpec:
        return self.plans.spec

    @property
    def booking(self) -> str:
        return booking_key(self.key, self.gang)

    @property
    def reference(self) -> Json:
        return {"apiVersion": API_VERSION, "kind": "HPCJob", "name": self.name, "uid": self.uid}

    @property
    def submitted(self) -> float:
        return self.status.queued_time.timestamp() if self.status.queued_time else self.created

    def time_left(self, limit: float) -> float:
        return max(limit - seconds(self.status.time_used or "0s"), 0)

    @property
    def ends(self) -> float:
        """When the limit passes. Until the gang runs, that is if it ran from when it was placed."""
        status = self.status
        since = status.start_time or status.scheduled_time
        if not (since and status.time_limit):
            return inf
        return since.timestamp() + self.time_left(seconds(status.time_limit))

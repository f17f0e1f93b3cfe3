"""HPCJob's status: all that the operator needs to carry on after a restart."""

from math import inf
from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, Field, PlainSerializer, WithJsonSchema

from hpcjob_operator.api.phases import Phase
from hpcjob_operator.objects import Json
from hpcjob_operator.sharing import one_copy
from hpcjob_selector.record.allocation import Model

Time = Annotated[
    AwareDatetime,
    PlainSerializer(lambda time: time.isoformat().replace("+00:00", "Z"), str),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
Text = Annotated[str, AfterValidator(one_copy)]
"""A message stands in the status twice, and in many jobs' alike."""


class Condition(Model):
    """One fact about the object, for `kubectl wait`."""

    type: str
    """Which fact."""
    status: Literal["True", "False"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: Text = ""
    """Why, in full."""
    last_transition_time: Time
    """When `status` last changed."""


class HoldStatus(Model):
    """The nodes that are kept for a job at the head of its partition's queue."""

    node_list: str
    """The nodes, as a hostlist."""
    since: Time
    """When the job became the head."""


class JobStatus(Model):
    """What has become of the job."""

    phase: Phase = Phase.PENDING
    """Where the job is in its life."""
    job_id: Annotated[int, Field(json_schema_extra={"format": "int64"})] | None = None
    """Never reused, and kept across restarts."""
    attempt: int = 0
    """How many times the job has been given nodes."""
    reason: str = ""
    """Why the job waits or has failed, in one word."""
    message: Text = ""
    """Every cause, and what to change."""
    estimated_start_time: Time | None = None
    """For a job that holds nodes: when the jobs on them reach their time limits."""
    conditions: list[Condition] = Field(default_factory=list)
    """Scheduled, Complete, Failed and Finished."""
    allocation: Json | None = None
    """What the job holds, or held when it ended."""
    observed_generation: int | None = None
    """The generation of the spec that this status answers."""
    partition: str | None = None
    """The partition that the job waits or runs in."""
    priority: int | None = None
    """The priority that it runs at."""
    time_limit: str | None = None
    """The limit in force, after the partition's default and maximum."""
    time_used: str | None = None
    """How much of the limit was used before the job was suspended."""
    gang: str | None = None
    """Ends the names of this attempt's pods, and is their label hpcjob.dev/gang."""
    queued_time: Time | None = None
    """When the job was resumed, or its dependencies were met. Its place in the queue dates from
    then, or else from its creation."""
    scheduled_time: Time | None = None
    """When this attempt was given its nodes."""
    start_time: Time | None = None
    """When all pods of this attempt were running."""
    completion_time: Time | None = None
    """When the job ended."""
    vacate_by: Time | None = None
    """For a job that was started in a gap: when the nodes are due to another."""
    hold: HoldStatus | None = None
    """The nodes that are kept for it."""
    restarts: int | None = None
    """How often the program failed and was restarted."""
    failed_starts: int | None = None
    """How many starts in a row came to nothing. The back-off grows with it."""
    retry_after: Time | None = None
    """The end of the back-off."""
    avoided_nodes: str | None = None
    """Nodes that let the job down, and that it takes only if no others will do."""
    former_nodes: str | None = None
    """The nodes that it had when it was suspended, and prefers."""
    dependencies_met: list[str] | None = None
    """Those of `after` that are met for good, as JOB:OUTCOME."""
    succeeded_pods: str | None = None
    """Pods of this attempt that succeeded and were then deleted, as a hostlist of GROUP-INDEX."""

    @property
    def backs_off_until(self) -> float:
        return self.retry_after.timestamp() if self.retry_after else -inf

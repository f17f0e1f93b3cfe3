"""The words of a job's status. Commands import them without paying for pydantic."""

from enum import StrEnum


class Phase(StrEnum):
    PENDING = "Pending"
    STARTING = "Starting"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @property
    def holds_nodes(self) -> bool:
        return self in (Phase.STARTING, Phase.RUNNING)

    @property
    def finished(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED)


class Cause(StrEnum):
    """The words that `status.reason` can have. docs/troubleshooting.md explains each."""

    NONE = ""
    RESOURCES = "Resources"
    PRIORITY = "Priority"
    NEVER_FITS = "NeverFits"
    QUOTA = "Quota"
    RESERVATION = "Reservation"
    DEPENDENCY = "Dependency"
    PARTITION = "Partition"
    FORBIDDEN = "Forbidden"
    VOLUME = "Volume"
    START_FAILED = "StartFailed"
    START_TIMEOUT = "StartTimeout"
    POD_REFUSED = "PodRefused"
    POD_LOST = "PodLost"
    NODE_LOST = "NodeLost"
    PREEMPTED = "Preempted"
    CONFLICT = "Conflict"
    POD_FAILED = "PodFailed"
    SUSPENDED = "Suspended"
    INVALID = "Invalid"
    TIME_LIMIT = "TimeLimit"
    CANCELLED = "Cancelled"

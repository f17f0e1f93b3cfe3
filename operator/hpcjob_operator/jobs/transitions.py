"""Every way in which a job's status changes. Pure: a status and a change give the next status."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from hpcjob_operator.api.durations import duration, seconds
from hpcjob_operator.api.phases import Cause, Phase
from hpcjob_operator.api.status import Condition, JobStatus
from hpcjob_operator.objects import timestamp
from hpcjob_selector.record import hostlist

LONGEST_BACK_OFF = 300
MOST_AVOIDED = 256
LONGEST_MESSAGE = 2000


class Event(Enum):
    NOTED = auto()
    """Facts change, and the phase stays."""
    WAITS = auto()
    PLACED = auto()
    RAN = auto()
    REQUEUED = auto()
    SUSPENDED = auto()
    RESUMED = auto()
    SUCCEEDED = auto()
    FAILED = auto()


_OF_A_GANG = {
    Event.REQUEUED: Phase.PENDING,
    Event.SUSPENDED: Phase.SUSPENDED,
    Event.SUCCEEDED: Phase.SUCCEEDED,
    Event.FAILED: Phase.FAILED,
}
TABLE: dict[Phase, dict[Event, Phase]] = {
    Phase.PENDING: {
        Event.NOTED: Phase.PENDING,
        Event.WAITS: Phase.PENDING,
        Event.REQUEUED: Phase.PENDING,
        Event.PLACED: Phase.STARTING,
        Event.SUSPENDED: Phase.SUSPENDED,
        Event.FAILED: Phase.FAILED,
    },
    Phase.STARTING: {Event.NOTED: Phase.STARTING, Event.RAN: Phase.RUNNING, **_OF_A_GANG},
    Phase.RUNNING: {Event.NOTED: Phase.RUNNING, **_OF_A_GANG},
    Phase.SUSPENDED: {
        Event.NOTED: Phase.SUSPENDED,
        Event.RESUMED: Phase.PENDING,
        Event.FAILED: Phase.FAILED,
    },
    # An outcome, once recorded, never changes.
    Phase.SUCCEEDED: {},
    Phase.FAILED: {},
}

_OF_AN_ATTEMPT = dict.fromkeys(
    ("allocation", "gang", "scheduled_time", "start_time", "vacate_by", "succeeded_pods")
)
_OF_A_WAIT = dict.fromkeys(("estimated_start_time", "hold", "retry_after"))


@dataclass(frozen=True, slots=True)
class Change:
    event: Event
    cause: Cause = Cause.NONE
    message: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    """Fields of the status to set."""
    avoid: tuple[str, ...] = ()
    backs_off: bool = False

    def differs_from(self, status: JobStatus) -> bool:
        said = {"reason": self.cause, "message": self.message[:LONGEST_MESSAGE], **self.facts}
        return any(getattr(status, name) != value for name, value in said.items())


def apply(status: JobStatus, change: Change, now: float) -> JobStatus:
    event, at = change.event, timestamp(now)
    phase = TABLE[status.phase][event]
    if event is Event.NOTED:
        return status.model_copy(update=change.facts)
    update: dict[str, Any] = {"phase": phase, "reason": change.cause.value, **_OF_A_WAIT}
    update["message"] = change.message[:LONGEST_MESSAGE]
    match event:
        case Event.PLACED:
            update |= {"attempt": status.attempt + 1, "scheduled_time": at, "former_nodes": None}
        case Event.RAN:
            update |= {"start_time": at, "failed_starts": None, "avoided_nodes": None}
        case Event.REQUEUED:
            update |= _OF_AN_ATTEMPT | _after_a_setback(status, change, now)
        case Event.SUSPENDED if status.allocation:
            ran = now - status.start_time.timestamp() if status.start_time else 0
            update |= _OF_AN_ATTEMPT | {
                "time_used": duration(seconds(status.time_used or "0s") + max(ran, 0)),
                "former_nodes": status.allocation["nodeList"],
            }
        case Event.RESUMED:
            update["queued_time"] = at
        case Event.SUCCEEDED | Event.FAILED:
            update["completion_time"] = at
    changed = status.model_copy(update=update | change.facts)
    return changed.model_copy(update={"conditions": _conditions(changed, now)})


def _after_a_setback(status: JobStatus, change: Change, now: float) -> dict[str, Any]:
    update: dict[str, Any] = {"time_used": None} if status.phase is Phase.RUNNING else {}
    if change.avoid:
        avoided = dict.fromkeys([*hostlist.expand(status.avoided_nodes or ""), *change.avoid])
        update["avoided_nodes"] = hostlist.compress(list(avoided)[-MOST_AVOIDED:])
    if change.backs_off:
        setbacks = status.restarts or 0
        if change.cause is not Cause.POD_FAILED:
            setbacks = status.failed_starts or 0
            update["failed_starts"] = setbacks + 1
        # Times are stored to the second, so round up.
        update["retry_after"] = timestamp(now + min(2 ** min(setbacks, 16), LONGEST_BACK_OFF) + 1)
    return update


def _conditions(status: JobStatus, now: float) -> list[Condition]:
    why = status.reason or status.phase.value
    facts = [("Scheduled", True, "Scheduled", "")]
    if not status.allocation:
        facts = [("Scheduled", False, why, "" if status.phase.finished else status.message)]
    if status.phase.finished:
        outcome = "Complete" if status.phase is Phase.SUCCEEDED else "Failed"
        facts += [(outcome, True, why, status.message), ("Finished", True, why, "")]
    return [condition(status.conditions, *fact, now) for fact in facts]


def condition(
    earlier: Iterable[Condition], kind: str, holds: bool, reason: str, message: str, now: float
) -> Condition:
    same = (old for old in earlier if (old.type, old.status) == (kind, str(holds)))
    return Condition(
        type=kind,
        status="True" if holds else "False",
        reason=reason,
        message=message,
        last_transition_time=next((old.last_transition_time for old in same), timestamp(now)),
    )

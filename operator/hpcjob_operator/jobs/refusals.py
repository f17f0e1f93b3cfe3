"""What it means for a job when the API server refuses one of its objects."""

from dataclasses import replace

from hpcjob_operator.api.phases import Cause
from hpcjob_operator.jobs.blueprint import MALFORMED
from hpcjob_operator.jobs.transitions import Change, Event
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.view.needs import Fill, Needs

# The server says Forbidden for these too, though they are no fault of the template.
_PASSING = (
    "error looking up service account",
    "status unknown for quota",
    "cannot create resource",
    "cannot delete resource",
    "cannot get resource",
    "is being terminated",
    "not yet ready to handle request",
)


def blames_the_template(error: ApiError) -> bool:
    passing = any(words in error.message for words in (*_PASSING, "exceeded quota"))
    return error.code in (400, 403, 413, 422) and not passing


def change_for(error: ApiError) -> Change:
    if blames_the_template(error):
        return Change(Event.FAILED, Cause.INVALID, error.message)
    cause = Cause.QUOTA if "exceeded quota" in error.message else Cause.START_FAILED
    return Change(Event.REQUEUED, cause, error.message, backs_off=True)


def malformed(error: Exception) -> Change:
    return Change(Event.FAILED, Cause.INVALID, MALFORMED.format(error))


def with_less_fill(needs: Needs) -> Needs | None:
    """A LimitRange may refuse only the size that we gave a whole-node pod. The next way to try."""
    if not needs.fills or needs.fill is Fill.NOT_AT_ALL:
        return None
    return replace(needs, fill=Fill(needs.fill + 1))

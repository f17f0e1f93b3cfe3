"""`hpcjob cancel`, `suspend` and `resume`."""

from hpcjob_cli.cluster import bare_name, get_job, in_plain_words, phase_of, session
from hpcjob_cli.errors import UserError
from hpcjob_cli.render.text import print_json, say
from hpcjob_cli.target import Target
from hpcjob_operator.kube.client import METADATA_ONLY, Client
from hpcjob_operator.kube.errors import ApiError
from hpcjob_operator.kube.paths import JOBS
from hpcjob_operator.objects import CANCEL_ANNOTATION, Json

_ACTIONS: dict[str, tuple[str, Json]] = {
    "cancel": ("cancelled", {"metadata": {"annotations": {CANCEL_ANNOTATION: "true"}}}),
    "suspend": ("suspended", {"spec": {"suspend": True}}),
    "resume": ("resumed", {"spec": {"suspend": False}}),
}


def run(target: Target, verb: str, jobs: list[str], as_json: bool) -> None:
    """A job that cannot be changed does not keep the others from it."""
    done, patch = _ACTIONS[verb]
    changed, problems = [], []

    async def change_each(client: Client) -> None:
        for name in map(bare_name, jobs):
            try:
                if (phase := phase_of(await get_job(client, name))).finished:
                    raise UserError(f"{name} has already {phase.lower()}")
                await client.call("PATCH", JOBS.path(client.namespace, name), patch)
                changed.append(name)
            except UserError as error:
                problems.append(str(error))
            except ApiError as error:
                if error.outage:
                    raise
                problems.append(in_plain_words(error))

    try:
        session(target, change_each)
    finally:
        if as_json:
            print_json({done: changed})
        for name in () if as_json else changed:
            say(f"{name} {done}")
    if problems:
        raise UserError("; ".join(dict.fromkeys(problems)))


def names_starting(target: Target, start: str) -> list[str]:
    """For shell completion, where an error helps nobody."""
    try:
        jobs = session(
            target, lambda client: client.items(JOBS.path(client.namespace), METADATA_ONLY)
        )
    except UserError:
        return []
    return [name for job in jobs if (name := job["metadata"]["name"]).startswith(start)]

"""Shows what `plan` and `explain` found."""

from hpcjob_cli.render.text import say, shortened, when
from hpcjob_operator.objects import Json

JOBS_SHOWN = 10
_VERDICTS = {
    "Now": ("bold green", "it can start at once"),
    "Later": ("bold yellow", "it has to wait"),
    "Never": ("bold red", "it cannot run as things are"),
}
_LEVELS = {0: ("leaf", "leaves"), 1: ("spine", "spines")}


def show_outlook(answer: Json) -> None:
    cause = f" ({answer['reason']})" if answer.get("reason") else ""
    if "verdict" in answer:
        style, meaning = _VERDICTS[answer["verdict"]]
        say((answer["name"], "bold"), ": ", (answer["verdict"], style), f", {meaning}{cause}")
    else:
        say((answer["name"], "bold"), f": {answer['phase']}{cause}")
    reasons = [reason["message"] for reason in answer.get("reasons", ())]
    _field("Why", reasons or list(filter(None, [answer.get("message")])))
    blockers = answer.get("inTheWay") or []
    _field("In the way", [_blocker(job) for job in blockers[-JOBS_SHOWN:]])
    if answer.get("verdict") == "Later":
        start = answer["estimatedStartTime"]
        said = f"by {when(start)}, unless other waiting jobs go first" if start else "unknown"
        _field("Start", [said])
    if record := answer.get("allocation"):
        _field("Nodes", [shortened(record["nodeList"], 400), _extent(record)])
    _field("Until", [when(answer["until"])] if answer.get("until") else [])
    _field("Try", answer.get("advice") or [])


def _field(name: str, lines: list[str]) -> None:
    for number, line in enumerate(lines):
        say((f"  {'' if number else name:<12}", "dim"), line)


def _blocker(job: Json) -> str:
    name = f"{job['name']} (job {job['jobId']})" if "name" in job else f"job {job['jobId']}"
    end = f"until {when(job['until'])}" if job["until"] else "which has no time limit"
    return f"{name}, {end}"


def _extent(record: Json) -> str:
    parts = [
        _counted(record["nodeCount"], "node", "nodes"),
        _counted(record["cpus"], "CPU", "CPUs"),
    ]
    for level, used in enumerate(record["switches"]):
        numbered = f"level-{level} switch", f"level-{level} switches"
        parts.append(_counted(used, *_LEVELS.get(level, numbered)))
    if "ports" in record:
        parts.append(f"ports {record['ports']}")
    return ", ".join(parts)


def _counted(count: float, one: str, many: str) -> str:
    return f"{count} {one if count == 1 else many}"

"""All that is known about the cluster, and the step from a job's status to its place in the queue.

There is no I/O here: the operator feeds it from watches, and `hpcjob plan` from files.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import inf
from time import monotonic

from hpcjob_operator.api.job import Dependency
from hpcjob_operator.api.phases import Cause, Phase
from hpcjob_operator.jobs.job import Job, new_gang
from hpcjob_operator.jobs.quotas import Quotas
from hpcjob_operator.jobs.transitions import Change, Event
from hpcjob_operator.view.rulebook import Blocked, Rulebook, Terms
from hpcjob_operator.view.workloads import Workloads
from hpcjob_selector import Group, Ledger, RecordError, Request, read_record
from hpcjob_selector.queue import model
from hpcjob_selector.queue.state import Queue
from hpcjob_selector.record.ports import DEFAULT_RANGE

_PLACED_ALREADY = Request((Group(pods=1),))
"""Stands in for a running job's request, which the planner never looks at."""


class World:
    def __init__(self, ports: range = DEFAULT_RANGE, imply_partition: bool = True) -> None:
        self.ledger = Ledger(ports=ports)
        self.workloads = Workloads(self.ledger)
        self.rulebook = Rulebook(imply_partition)
        self.queue = Queue(self.ledger, ())
        self.jobs: dict[str, Job] = {}
        """By key. A deleted job stays for a while, for its pods' sake."""
        self.reconfigured = False
        """Set when the rules have changed, until the outdated jobs are accounted for."""
        self.named: dict[tuple[str, str], Job] = {}
        self.quotas = Quotas(self.queue, self.job_of)
        self._followers: defaultdict[tuple[str, str], set[Job]] = defaultdict(set)
        self._followed: dict[Job, list[tuple[str, str]]] = {}

    def job_of(self, queued: model.Job) -> Job:
        return self.jobs[queued.key.rpartition("/")[0]]

    def index(self, job: Job) -> None:
        """After any change to the job's spec or existence."""
        self.jobs[job.key] = job
        place = job.namespace, job.name
        if not job.gone and job.created >= self.named.get(place, job).created:
            self.named[place] = job
        elif job.gone and self.named.get(place) is job:
            del self.named[place]
        for other in self._followed.pop(job, ()):
            self._followers[other].discard(job)
            if not self._followers[other]:
                del self._followers[other]
        if job.blueprint and job.spec.after and not (job.gone or job.status.phase.finished):
            self._followed[job] = [(job.namespace, other.job) for other in job.spec.after]
            for other in self._followed[job]:
                self._followers[other].add(job)

    def followers(self, job: Job) -> set[Job]:
        """The unfinished jobs that name this one in `after`."""
        return self._followers.get((job.namespace, job.name), set())

    def followed(self, job: Job) -> Iterator[Job]:
        for other in job.spec.after or () if job.blueprint else ():
            if found := self.named.get((job.namespace, other.job)):
                yield found

    def reconfigure(self, now: float) -> None:
        self.rulebook.changed, self.reconfigured = False, True
        self.queue.configure(self.rulebook.policies(), self.rulebook.windows.values(), now)

    def outdated(self) -> list[Job]:
        """The pending jobs, but for those that are queued on the terms that the rules now give."""
        return [
            job
            for job in self.jobs.values()
            if job.status.phase is Phase.PENDING
            and job.blueprint
            and not (job.booking in self.queue.waiting and job.terms == self._terms(job))
        ]

    def account(self, job: Job, now: float) -> None:
        """Makes the queue and the ledger agree with the job's status."""
        status = job.status
        if job.unreadable and not job.gone:
            self.queue.withdraw(job.booking)
        elif status.phase.holds_nodes and not job.gone:
            self._book(job)
        elif not job.start or job.start.committed:
            self.release(job)
            self._enqueue(job, now)

    def release(self, job: Job, verdict: Change | None = None) -> None:
        """Ends the booking, if there is one. Whatever pods it had are strays from now on."""
        if job.placement:
            self.queue.finish(job.booking)
            job.placement = job.record = job.start = job.vigil = None
            job.verdict = verdict
            job.gang, job.refused_since, job.queued_at = new_gang(), inf, monotonic()
            job.released.clear()

    def _book(self, job: Job) -> None:
        status = job.status
        if status.gang != job.gang:
            self.release(job)
            self.queue.withdraw(job.booking)
            job.gang = status.gang or job.gang
        if not job.placement or status.allocation != job.record:
            try:
                placement = read_record(status.allocation or {})
            except RecordError as error:
                job.unreadable = str(error)
                return
            if not job.placement and self.ledger.conflicts(placement):
                message = "an earlier job holds some of the same nodes, cores or ports"
                job.verdict = Change(Event.REQUEUED, Cause.CONFLICT, message)
            job.placement, job.record = placement, status.allocation
        if job.start:
            job.start.committed = True
        known = self.queue.running.get(job.booking)
        queued = known.job if known else self._as_running(job)
        vacate_by = status.vacate_by.timestamp() if status.vacate_by else inf
        self.queue.run(queued, job.placement, job.ends, vacate_by)

    def _as_running(self, job: Job) -> model.Job:
        terms = job.blueprint and self._terms(job)
        return model.Job(
            key=job.booking,
            id=job.id or 0,
            request=_PLACED_ALREADY,
            submitted=job.submitted,
            namespace=job.namespace,
            partition=job.status.partition or "",
            priority=job.status.priority or 0,
            grace=job.blueprint.grace if job.blueprint else 0,
            reservation=job.spec.reservation if terms and not isinstance(terms, Blocked) else None,
        )

    def _enqueue(self, job: Job, now: float) -> None:
        if self.rulebook.changed:
            self.reconfigure(now)
        found = self.as_waiting(job) if self._wants_nodes(job, now) else None
        job.blocked = found if isinstance(found, Blocked) else None
        if not isinstance(found, model.Job):
            self.queue.withdraw(job.booking)
            return
        if job.booking not in self.queue.waiting:
            job.queued_at = monotonic()
        job.terms = self._terms(job)
        self.queue.submit(found, now)

    def _terms(self, job: Job) -> Terms | Blocked:
        return self.rulebook.terms(job.namespace, job.spec)

    def _wants_nodes(self, job: Job, now: float) -> bool:
        status = job.status
        if status.phase is not Phase.PENDING or job.gone or job.cancelled or job.verdict:
            return False
        if not job.blueprint or job.id is None or job.spec.suspend:
            return False
        return status.backs_off_until <= now and job.plans.survey_due > -inf

    def as_waiting(self, job: Job) -> model.Job | Blocked:
        if unmet := [other.job for other in self.unmet_dependencies(job)]:
            absent = [name for name in unmet if (job.namespace, name) not in self.named]
            note = f" (no job is named {' or '.join(absent)} yet)" if absent else ""
            return Blocked(Cause.DEPENDENCY, f"it waits for {', '.join(unmet)} to end{note}")
        terms = self._terms(job)
        if isinstance(terms, Blocked):
            return terms
        return job.plans.obstacle or model.Job(
            key=job.booking,
            id=job.id or 0,
            request=job.plans.request(job.status, terms.window),
            submitted=job.submitted,
            namespace=job.namespace,
            partition=terms.partition,
            priority=terms.priority.value,
            time_limit=job.time_left(terms.time_limit),
            grace=job.plans.grace,
            leaf_wait=job.plans.leaf_wait,
            reservation=job.spec.reservation,
            preempts=terms.priority.preempts,
        )

    def unmet_dependencies(self, job: Job) -> list[Dependency]:
        met = job.status.dependencies_met or ()
        return [
            other for other in job.spec.after or () if f"{other.job}:{other.outcome}" not in met
        ]

"""Work that must not grow with the cluster, counted in calls rather than timed."""

import asyncio
from cProfile import Profile
from itertools import product

from hpcjob_operator.pacing import BETWEEN_PAUSES, paced
from hpcjob_selector import Pod, select
from hpcjob_selector.bisection import first_true
from hpcjob_selector.ledger import Membership
from tests.builders import flat, job, run, shared


def calls(function, *arguments):
    with Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


def test_checking_a_stored_allocation_does_not_go_through_the_other_jobs():
    def work(others):
        ledger = flat(1, cpus=200, pods=200)
        for _ in range(others):
            run(ledger, job(shared(1)))
        return calls(ledger.conflicts, select(ledger, job(shared(1))))

    assert work(100) <= work(1)


def test_forecasting_a_gangs_end_does_not_go_through_its_pods():
    def work(pods):
        ledger = flat(1, cpus=100)
        for share, _, ordinal, node in run(ledger, job(shared(pods)), "gang").seats():
            member = Membership("gang", share.name, ordinal, share.exclusive)
            ledger.set_pod(ordinal, Pod(node, share.requests, member=member))
        return calls(ledger.charge_gangs, ledger.room.copy(), ["gang"], -1)

    assert work(100) <= work(1)


def test_the_search_for_the_first_time_that_fits_stays_near_it():
    for count, answer in product(range(40), range(41)):
        tried = [0]

        def holds(number, answer=answer, tried=tried):
            tried.append(number)
            return number >= answer

        assert first_true(count, holds) == (answer if answer < count else None)
        assert max(tried) <= 3 * answer


def test_a_paced_loop_lets_other_tasks_run():
    async def interrupted_at():
        seen, interruptions = [], []
        asyncio.get_running_loop().call_soon(lambda: interruptions.append(len(seen)))
        async for item in paced(range(1000)):
            seen.append(item)
        return interruptions, len(seen)

    assert asyncio.run(interrupted_at()) == ([BETWEEN_PAUSES], 1000)

import asyncio

from fanin.workers.shard import LARGEST_BATCH, Tenure

from .clock import VirtualLoop


def test_batches_shrink_until_they_commit_in_time_and_then_grow_again():
    async def commits(tenure, seconds_a_record, count):
        for _ in range(count):
            async with tenure.commit():
                await asyncio.sleep(min(tenure.batch * seconds_a_record, 10))
        return tenure.batch

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        tenure = Tenure()
        assert 30 <= runner.run(commits(tenure, 0.05, 5)) <= 40
        assert runner.run(commits(tenure, 0.00005, 10)) == LARGEST_BATCH

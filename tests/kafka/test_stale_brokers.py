"""Brokers whose answers are out of date, played by a proxy over a real one."""

import time
from collections import Counter

import pytest

from tests.commands import apply, on_key
from tests.servers.processes import until
from tests.support import event, node

EVERYTHING = "merged", "timeouts", "discarded", "dead-letters"
# Long enough for every part of a worker to hear of it, and far from the 30 s that mean "gone".
ABSENCE_S = 3


def hide_for_a_moment(deployment, proxy, name):
    proxy.hide(deployment.topic(name))
    since = until(lambda: proxy.hidden_since, f"the worker to ask about {name}")
    until(lambda: time.monotonic() > since + ABSENCE_S)
    proxy.mend()


def command(deployment, *commands):
    """All on one partition, so that they are run in this order."""
    deployment.produce(commands, "commands", partition=lambda _: 0)


def count_up(deployment, replies, times):
    """The commands have no ids, so one that is read again counts again."""
    wanted = len(replies.seen) + times
    command(deployment, *[apply([1])] * times)
    replies.wait_for(wanted)


def counter(deployment, replies):
    def answered():
        return [reply.value for reply in replies.poll() if reply.value["op"] == "get"]

    command(deployment, on_key("get"))
    return until(answered, "the reply to a get")[0]["value"]


def test_commands_are_not_run_again_when_their_topic_seems_absent(deployment, proxy):
    deployment.workers(1, "accumulator")
    replies = deployment.follow("replies")
    count_up(deployment, replies, 100)
    hide_for_a_moment(deployment, proxy, "commands")
    assert counter(deployment, replies) == 100
    assert not deployment.follow("dead-letters").to_the_end()


def test_a_users_topic_that_seems_absent_is_not_read_again(deployment, proxy):
    deployment.create_topic("t")
    deployment.apply(node(inputs=[deployment.reading("t")]))
    deployment.workers(1)
    everything = deployment.follow(*EVERYTHING)
    deployment.produce(range(100), "t", key=str)
    everything.wait_for(100)
    hide_for_a_moment(deployment, proxy, "t")
    deployment.produce([100], "t", key=str)
    until(lambda: b"100" in [r.key for r in everything.poll()], "the record after the absence")
    deployment.drain()
    assert Counter(r.reason or r.value["outcome"] for r in everything.to_the_end()) == {
        "merged": 101
    }


def test_a_log_that_was_cut_is_read_on_from_its_new_end(deployment, proxy):
    deployment.workers(1, "accumulator")
    replies, letters = deployment.follow("replies"), deployment.follow("dead-letters")
    # In two goes, as a log is cut between batches.
    count_up(deployment, replies, 97)
    count_up(deployment, replies, 3)
    proxy.cut({(deployment.topic("commands"), 0): 97})
    letters.wait_for(1)
    # To the worker, the last three are now new commands at offsets that it has seen before.
    proxy.mend()
    assert counter(deployment, replies) == 103
    assert [letter.reason for letter in letters.to_the_end()] == ["gap"]


@pytest.mark.parametrize("stale", ["events", "t"])
def test_a_replaced_leaders_log_end_makes_no_false_timeout(deployment, proxy, stale):
    deployment.create_topic("t", 2)
    deployment.apply(node(inputs=[deployment.reading("t"), "B"], timeoutSeconds=1))
    (worker,) = deployment.workers(1)
    everything = deployment.follow(*EVERYTHING)

    def send_both_branches(executions):
        # Both are in Kafka before the worker sees either, so no timeout can be true.
        with worker.paused():
            deployment.produce([event("B", n) for n in executions])
            deployment.produce(executions, "t", key=str)

    def ended_or_held():
        everything.poll()
        return len(everything.seen) >= 60 or worker.metric("fanin_timeouts_held_seconds") > 3

    send_both_branches(range(10))
    everything.wait_for(10)
    proxy.replace_leader(deployment.ends_of(stale))
    send_both_branches(range(10, 60))
    # A worker may find the new leader, or wait for the old one to learn of it.
    until(ended_or_held, "the joins to end, or their timeouts to be held")
    proxy.mend()
    deployment.produce([event("B", "alone")])
    until(lambda: b"alone" in [r.key for r in everything.poll()], "a true timeout")
    assert Counter(r.reason or r.value["outcome"] for r in everything.to_the_end()) == {
        "merged": 60,
        "timed_out": 1,
    }


def merge(deployment, executions):
    """Spread over all partitions, so that every shard has a part in it."""
    events = [event(branch, n) for n in executions for branch in "AB"]
    deployment.produce(events, partition=lambda e: e["executionId"] % deployment.shards)


@pytest.fixture
def old_changelog_ends(deployment, proxy, own_redis):
    """Where the changelog stood after 50 of 100 joins. No worker runs, and Redis is empty."""
    deployment.apply(node())
    ends = []
    for executions in range(50), range(50, 100):
        (worker,) = deployment.workers(1)
        merge(deployment, executions)
        deployment.drain()
        worker.stop()
        ends.append(deployment.ends_of("internal.join.changelog"))
    with deployment.redis() as client:
        client.flushall()
    return ends[0]


def assert_one_result_each(deployment, count):
    deployment.drain()
    seen = deployment.follow(*EVERYTHING).to_the_end()
    assert Counter(r.reason or r.value["outcome"] for r in seen) == {"merged": count}
    assert len({r.key for r in seen}) == count


def test_an_old_end_of_the_changelog_makes_no_second_result(deployment, proxy, old_changelog_ends):
    proxy.list_old_ends(old_changelog_ends)
    # Or one fetch would bring all of this short changelog, wherever the worker meant to stop.
    proxy.slow_down_before(deployment.ends_of("internal.join.changelog"))
    deployment.workers(1)
    merge(deployment, range(100, 120))
    assert_one_result_each(deployment, 120)


def test_a_shard_recovers_past_a_replaced_leader_of_its_changelog(
    deployment, proxy, old_changelog_ends
):
    proxy.replace_leader(old_changelog_ends)
    merge(deployment, range(100, 120))
    deployment.worker()
    until(lambda: proxy.refused_writes or not deployment.lag(), "a write to either leader")
    proxy.mend()
    assert_one_result_each(deployment, 120)

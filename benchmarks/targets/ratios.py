"""One kind of work raced against another."""

import subprocess
import time

import psutil

from tests.servers.deployment import FANIN
from tests.servers.processes import until

from ..bench import NODE, event, fill, pairs, peak_mb, written
from ..race import Job, hold_back, race
from .backlogs import drain, read_so_far, run_command

EVENTS = 800_000
DUE_TOGETHER = 100_000


def have_ended(workers, joins):
    return lambda: sum(worker.metric("fanin_results_total") for worker in workers) == joins


def joining(deployment, records=None, joins=EVENTS // 2, workers=1):
    """A job that is done when all its results are out."""
    running, results = deployment.workers(workers), written(deployment, "merged")
    release = hold_back(deployment, records or pairs(joins))
    return Job(running, 2 * joins, lambda: results() >= joins, have_ended(running, joins), release)


def beside_keyed(bench, make_job, nodes=(NODE,), events=EVENTS):
    """The rate of a job over that of the usual backlog, and the larger peak memory of the two."""
    with bench.deployments([NODE], nodes) as (usual, other):
        jobs = joining(usual, joins=events // 2), make_job(other)
        keyed, cost = race(bench, *jobs)
        return cost.rate / keyed.rate, max(peak_mb(job.processes[0]) for job in jobs)


def far_apart(deployment):
    return joining(deployment, pairs(EVENTS // 2, distance=EVENTS))


def timing_out(deployment):
    """A result counts as two events, as a merged one does."""
    progress = read_so_far(deployment)
    fill(deployment, (event(n, b"A") for n in range(DUE_TOGETHER)))
    all_due_at = time.monotonic() + 1
    # No timeout fires while a producer's transaction is open.
    release = hold_back(deployment, [event(DUE_TOGETHER, b"A")])
    running, results = deployment.workers(1), written(deployment, "timeouts")
    until(lambda: progress() >= DUE_TOGETHER and time.monotonic() > all_due_at)
    assert results() == 0
    is_right = have_ended(running, DUE_TOGETHER + 1)
    return Job(running, 2 * DUE_TOGETHER, lambda: results() >= DUE_TOGETHER, is_right, release)


def merging(deployment):
    running = deployment.workers(1, "accumulator")
    progress = read_so_far(deployment, "commands")
    start = (
        b'{"op":"start","mergeId":"m%d","databaseId":"db","key":"hot","operationType":"increment"}'
    )
    add = b'{"op":"merge","mergeId":"m%d","value":1}'
    commands = (
        (b"m%d" % (n % 1000), (start if n < 1000 else add) % (n % 1000)) for n in range(EVENTS)
    )
    release = hold_back(deployment, commands, topic="commands")

    def is_right():
        stops = [{"op": "stop", "mergeId": f"m{n}"} for n in range(1000)]
        deployment.produce(stops, "commands", key=lambda stop: stop["mergeId"])
        return any(r.value == EVENTS - 1000 for r in deployment.follow("values").to_the_end())

    return Job(running, EVENTS, lambda: progress() >= EVENTS, is_right, release)


def rates(bench):
    apart, apart_mb = beside_keyed(bench, far_apart)
    due, _ = beside_keyed(bench, timing_out, [NODE | {"timeoutSeconds": 1}], 2 * DUE_TOGETHER)
    return {
        "every first event before any second one, over keyed": apart,
        "worker MB, 300-byte events, keyed": apart_mb,
        "100,000 timeouts due together, over merged results": due,
        "merge commands for one key, over join events": beside_keyed(bench, merging)[0],
    }


def publishing(deployment):
    paths = {"order": "executionId", "total": "payloads.A.amount", "in": "payloads.B.currency"}
    value = {name: f"{{{{ {path} }}}}" for name, path in paths.items()}
    deployment.apply(NODE | {"publish": [{"topic": deployment.topic("ready"), "value": value}]})
    job, records = joining(deployment), written(deployment, "ready")
    has_ended = job.is_right
    job.is_right = lambda: has_ended() and records() >= EVENTS // 2
    return job


def publish(bench):
    return {"a published record of three paths, over none": beside_keyed(bench, publishing, [])[0]}


def run(bench):
    with bench.deployment() as deployment:
        job = joining(deployment)
        command = run_command(deployment.folder, pairs(EVENTS // 2))
        process = deployment.spawn(*command[len(FANIN) :])
        state = psutil.Process(process.child.pid)
        from_file = Job(
            [process],
            EVENTS,
            is_done=lambda: state.status() == psutil.STATUS_ZOMBIE,
            is_right=lambda: f"{EVENTS // 2:,} merged" in process.output(),
        )
        worker, alone = race(bench, job, from_file)
    command, began = run_command(bench.folder, []), time.monotonic()
    subprocess.run(command, capture_output=True, check=True)
    return {
        "fanin run, seconds to start": time.monotonic() - began,
        "fanin run, over the worker": alone.rate / worker.rate,
    }


def growth_in_cpu(bench, make_job, small, large, nodes=lambda _size: [NODE]):
    with bench.deployments(nodes(small), nodes(large)) as made:
        few, many = race(bench, *map(make_job, made, (small, large)))
    return many.cpu_us / few.cpu_us


def scattered(deployment, branches):
    template = (
        b'{"mergeNodeId":"wide","executionId":"j%d","branchIndex":%d,"expectedBranchCount":%d}'
    )
    joins = EVENTS // branches
    records = (
        (b"j%d" % join, template % (join, index, branches))
        for join in range(joins)
        for index in range(branches)
    )
    running, progress = deployment.workers(1), read_so_far(deployment)
    release = hold_back(deployment, records)
    return Job(running, EVENTS, lambda: progress() >= EVENTS, have_ended(running, joins), release)


def listed(deployment, branches):
    """Each join's `open` names its branches, which then report in another order."""
    start, joins = b'{"mergeNodeId":"wide","executionId":"j%d",', EVENTS // branches
    names = b",".join(b'"w%05d"' % index for index in range(branches))
    fields = [b'"type":"open","expectedBranches":[%b]}' % names]
    fields += [b'"nodeId":"w%05d"}' % (index * 7919 % branches) for index in range(branches)]
    records = ((b"j%d" % join, start % join + own) for join in range(joins) for own in fields)
    running, progress = deployment.workers(1), read_so_far(deployment)
    release = hold_back(deployment, records)
    return Job(
        running, EVENTS, lambda: progress() >= EVENTS + joins, have_ended(running, joins), release
    )


def on_many_nodes(deployment, count):
    return joining(deployment, pairs(EVENTS // 2, node=lambda n: b"n%d" % (n % count)))


def among_waiting(deployment, count):
    drain(deployment, (event(EVENTS + n, b"A") for n in range(count)), count)
    return joining(deployment)


def branches(bench):
    return {
        f"CPU an event, {words} over 5,000": growth_in_cpu(
            bench, make_job, 5000, 50_000, lambda _: [{"_id": "wide"}]
        )
        for words, make_job in (("50,000 branches", scattered), ("a list of 50,000", listed))
    }


def sizes(bench):
    def numbered(count):
        return [NODE | {"_id": f"n{n}"} for n in range(count)]

    return {
        "CPU an event, 1,000 nodes over 100": growth_in_cpu(
            bench, on_many_nodes, 100, 1000, numbered
        ),
        "CPU an event, 1,000,000 joins waiting over 100,000": growth_in_cpu(
            bench, among_waiting, 100_000, 1_000_000
        ),
        "CPU an event in order of time, 1,000,000 joins waiting over 100,000": growth_in_cpu(
            bench, among_waiting, 100_000, 1_000_000, lambda _: [NODE | {"ordering": "time"}]
        ),
        "CPU an event, 4 workers over 1": growth_in_cpu(
            bench, lambda deployment, count: joining(deployment, workers=count), 1, 4
        ),
    }

"""A real Faust worker, and fanin's workers on the aiokafka that Faust needs."""

import json
import subprocess

from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from tests.support import ROOT, event, node

RETRYING = """
import os
import faust
from fanin.client import JoinWarning
from fanin.client.faust import Fanin

prefix = os.environ["FANIN_PREFIX"]
app = faust.App(f"{prefix}-retrying", broker=f"kafka://{os.environ['FANIN_KAFKA']}")
fanin = Fanin(app, prefix)

@app.task
async def begin():
    await fanin.open("mixed", "e", branches=["ams"], attempt=3)
    await fanin.open("apart", "e", branches=["ber"])

@app.agent(fanin.merged)
async def ship(results):
    async for result in results:
        print(f"result {result.merge_node_id} {result.outcome} {result.attempt}")

@fanin.agent(fanin.topic(JoinWarning, f"{prefix}.merged"))
async def chase(warnings):
    async for warning in warnings:
        print("chasing")
        await fanin.report("mixed", "e", warning.missing_branches[0].webhook_id)

@fanin.agent(fanin.warnings)
async def give_up(warnings):
    async for warning in warnings:
        await fanin.cancel("apart", "e", warning.missing_branches[0].webhook_id)
"""


def test_a_faust_app_keeps_warnings_and_results_apart(deployment, with_faust):
    mixed = node("mixed", "", warnAt=[0.1], warningTopic=deployment.topic("merged"))
    deployment.apply(mixed, node("apart", "", warnAt=[0.1]))
    deployment.workers(1)
    (deployment.folder / "retrying.py").write_text(RETRYING)
    app = deployment.spawn(
        *("-A", "retrying", "--datadir", deployment.folder / "faust", "worker", "--without-web"),
        program=[with_faust, "-B", "-m", "faust"],
        PYTHONPATH=str(deployment.folder),
    )
    app.wait_for(lambda: "result mixed merged 3" in app.output(), "the result came")
    assert deployment.follow("failed").wait_for(1)[0].value["cancellation"] == "ber"
    assert (app.output().count("result mixed"), app.output().count("chasing")) == (1, 1)


def test_a_faust_app_sends_events_and_sees_no_aborted_result(deployment, with_faust):
    version = subprocess.check_output(
        [with_faust, "-c", "import aiokafka; print(aiokafka.__version__)"], text=True
    )
    assert version.startswith("0.14")
    older = [with_faust, "-m", "fanin.cli"]
    deployment.apply(node("checkout", ["payment", "inventory"]), node(timeoutSeconds=0.2))
    deployment.workers(1, program=older)
    deployment.workers(1, "accumulator", program=older)

    producer = deployment.producer(**{"transactional.id": deployment.prefix})
    producer.init_transactions()
    producer.begin_transaction()
    aborted = {
        "mergeNodeId": "checkout",
        "executionId": "ABORTED",
        "mode": "first",
        "outcome": "merged",
    }
    for partition in range(deployment.shards):
        value = json.dumps(aborted | {"completedAt": "", "branches": []})
        producer.produce(deployment.topic("merged"), value, partition=partition)
    producer.flush()
    producer.abort_transaction()

    arguments = ["-A", "shop", "--datadir", deployment.folder / "faust", "worker", "--without-web"]
    shop = deployment.spawn(
        *arguments,
        program=[with_faust, "-B", "-m", "faust"],
        PYTHONPATH=str(ROOT / "examples/faust"),
    )
    shop.wait_for(lambda: "shipping order-31" in shop.output(), "the result came")
    assert "{'payment': {'amount': 50}, 'inventory': {'sku': 'WIDGET-1'}}" in shop.output()
    assert "ABORTED" not in shop.output()

    deployment.produce(
        [event("A", n) for n in range(20)], partition=lambda value: value["executionId"] % 4
    )
    assert len(deployment.follow("timeouts").wait_for(20)) == 20
    command = {
        "op": "apply",
        "databaseId": "db",
        "key": "k",
        "operationType": "increment",
        "values": [2],
    }
    assert '"value":2' in deployment.fanin("send", "--wait", "-", stdin=json.dumps(command)).stdout


def test_a_worker_outlives_trimming_its_inbox(deployment, with_faust):
    """This aiokafka ends each row of that answer with its tags."""
    hasty = "from fanin.workers import worker; worker.TRIM_S = 0.1; import fanin.cli.__main__"
    deployment.apply(node())
    (worker,) = deployment.workers(1, program=[with_faust, "-c", hasty])
    inbox = TopicPartition(deployment.topic("internal.join.inbox"), 1)

    def start():
        (found,) = deployment.admin.list_offsets({inbox: OffsetSpec.earliest()}).values()
        return found.result().offset

    for _ in range(2):
        before = start()
        deployment.produce([event("A", n) for n in range(20)], partition=lambda _: 0)
        worker.wait_for(lambda before=before: start() > before, "the inbox was trimmed")

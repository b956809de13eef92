"""A real Faust worker, and fanin's workers on the aiokafka that Faust needs."""

import json
import subprocess

from tests.support import ROOT, event, node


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

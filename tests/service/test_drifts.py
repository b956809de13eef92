from fanin.backends.checkpoint import UNMEASURED, Checkpoint
from fanin.backends.ports import Partition
from fanin.service.kafka.drifts import check_drifts
from tests.support import catalog_of, node


def test_doctor_names_the_partitions_that_0_1_was_reading_together():
    by_path = {"nodeId": "A", "topic": "t", "timeFrom": "value.at"}
    subscriptions = catalog_of(node(inputs=[by_path], openOn={"topic": "t"})).subscriptions()
    checkpoints = [
        Checkpoint(drifts={Partition("t", 0): UNMEASURED, Partition("retired", 0): UNMEASURED}),
        None,
        Checkpoint(drifts={Partition("t", 2): UNMEASURED, Partition("t", 5): 40}),
    ]
    (finding,) = check_drifts(subscriptions, checkpoints)
    assert finding.text.startswith("t was being read by fanin 0.1")
    assert "not caught up on partitions 0, 2, so for n/openOn records" in finding.text

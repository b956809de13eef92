"""fanin and its peers, and how each is started."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.servers.programs import CACHE, jdk, kafka_classpath

from .bench import SHARDS

PEERS = Path(__file__).with_name("peers")
LABELS = {
    "floor": "aiokafka copying records (the floor)",
    "tuned": "Streams, processor, in memory, tuned",
    "fanin": "fanin",
    "avro": "fanin, the same data as Avro",
    "rocksdb": "Streams, processor, RocksDB, defaults",
    "windowed": "Streams, its own windowed join",
    "quix-5s": "Quix Streams, commits every 5 s",
    "quix-1s": "Quix Streams, commits every 1 s",
    "quix": "Quix Streams, commits every 100 ms",
    "faust": "Faust (at least once)",
}
QUIX_COMMIT_S = {"quix": 0.1, "quix-1s": 1, "quix-5s": 5}


@cache
def peer_python():
    folder, uv = CACHE / "peers", [sys.executable, "-m", "uv"]
    subprocess.run(
        [*uv, "venv", "-q", "--allow-existing", "--python", sys.executable, folder], check=True
    )
    wanted = [
        "quixstreams==3.28.*",
        "faust-streaming==0.15.3",
        "aiokafka<0.15",
        "packaging",
        "msgspec",
    ]
    subprocess.run([*uv, "pip", "install", "-q", "--python", folder, *wanted], check=True)
    return folder / "bin/python"


@cache
def peer_java():
    classes = CACHE / "peer-classes"
    subprocess.run(
        [
            jdk("javac"),
            "-proc:none",
            "-cp",
            kafka_classpath(),
            "-d",
            classes,
            PEERS / "Streams.java",
        ],
        check=True,
    )
    return [jdk(), "-cp", os.pathsep.join([kafka_classpath(), str(classes)])]


def start(deployment, peer, run, inputs):
    """The process, and the name of the topic that it writes."""
    if peer in ("fanin", "avro"):
        return deployment.worker(), "merged"
    output = f"{peer}-{run}"
    deployment.create_topic(output, SHARDS)
    places = (
        deployment.env["FANIN_KAFKA"],
        ",".join(map(deployment.topic, inputs)),
        deployment.topic(output),
        deployment.folder / output,
    )
    if peer in QUIX_COMMIT_S:
        program, places = (
            [peer_python(), "-B", PEERS / "quix_join.py"],
            (*places, QUIX_COMMIT_S[peer]),
        )
    elif peer == "faust":
        program = [peer_python(), "-B", PEERS / "faust_join.py"]
    elif peer == "floor":
        program = [sys.executable, PEERS / "floor.py"]
    else:
        program = [
            *peer_java(),
            *(["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"] if peer == "tuned" else ["-Xmx1g"]),
            "Streams",
            peer,
        ]
    return deployment.spawn(*places, program=program), output

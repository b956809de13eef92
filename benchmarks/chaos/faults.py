"""What is done to the deployment. Each fault undoes itself before it returns."""

import asyncio
import signal
import time
from contextlib import closing

import redis

from fanin.backends.kafka.cluster import Cluster
from fanin.backends.settings import Settings
from fanin.schemas.errors import Unavailable
from tests.servers.processes import listens, until
from tests.servers.redis import LocalRedis


class Faults:
    def __init__(self, rng, deployment, kafka, proxies, redis_port, primary, stack):
        self._rng, self._deployment, self._kafka, self._proxies = rng, deployment, kafka, proxies
        self._redis_port, self._primary, self._stack = redis_port, primary, stack
        self.joiners = [deployment.worker() for _ in range(3)]
        self.accumulators = [deployment.worker("accumulator") for _ in range(2)]

    def all(self):
        """Those that are quick to recover from come more than once."""
        quick = [
            self.kill_a_worker,
            self.pause_a_worker,
            self.cut_connections,
            self.delay_connections,
        ]
        return [
            *quick,
            self.scale_to_one_and_back,
            self.fill_redis,
            self.restart_redis_empty,
            self.restore_redis_from_a_snapshot,
            self.fail_redis_over,
            self.kill_a_transaction_coordinator,
            self.kill_a_broker,
            *quick * 3,
            self.fill_redis,
            self.scale_to_one_and_back,
        ]

    def _worker(self):
        return self._rng.choice(self.joiners + self.accumulators)

    def kill_a_worker(self):
        worker = self._worker()
        worker.kill()
        worker.start()

    def pause_a_worker(self):
        worker = self._worker()
        worker.signal(signal.SIGSTOP)
        # The longer pause outlasts its session, so it wakes as a zombie.
        time.sleep(self._rng.choice([1, 7.5]))
        worker.signal(signal.SIGCONT)

    def scale_to_one_and_back(self):
        leaving = self._rng.sample(self.joiners, 2)
        for worker in leaving:
            worker.wait_for(lambda port=worker.port: listens(port), "it had started")
            assert worker.stop() == 0, worker.output()[-2000:]
        time.sleep(1.5)
        for worker in leaving:
            worker.start()

    def cut_connections(self):
        ports = self._rng.sample(list(self._proxies.targets), 2)
        for port in ports:
            # With requests in flight, so that commits are left in doubt.
            self._proxies.delay_s[port] = 0.1
        time.sleep(0.5)
        for port in ports:
            self._proxies.cut(port)
            self._proxies.delay_s[port] = 0

    def delay_connections(self):
        port = self._rng.choice(list(self._proxies.targets))
        self._proxies.delay_s[port] = self._rng.choice([0.2, 1.5])
        time.sleep(2)
        self._proxies.delay_s[port] = 0

    def _redis(self, server=None):
        return redis.Redis.from_url((server or self._primary).url)

    def fill_redis(self):
        with self._redis() as client:
            client.config_set("maxmemory", 1)
            time.sleep(1.5)
            client.config_set("maxmemory", 0)

    def restart_redis_empty(self):
        self._primary.kill()
        (self._primary.folder / "dump.rdb").unlink(missing_ok=True)
        self._primary.start()

    def restore_redis_from_a_snapshot(self):
        with self._redis() as client:
            client.save()
        time.sleep(2)
        self._primary.kill()
        self._primary.start()

    def fail_redis_over(self):
        """To a replica that is behind, at the same address, as a hosted Redis does it."""
        config = "repl-diskless-sync-delay 0\n"
        replica = self._stack.enter_context(LocalRedis(self._deployment.folder, config=config))
        with self._redis(replica) as client:
            client.replicaof("127.0.0.1", self._primary.port)
            until(lambda: client.info("replication")["master_link_status"] == "up", "the replica")
            client.replicaof("NO", "ONE")
        time.sleep(0.5)
        self._proxies.targets[self._redis_port] = replica.port
        self._primary.kill()
        self._primary = replica

    def kill_a_broker(self, number=None):
        broker = self._kafka.brokers[self._rng.randrange(3) if number is None else number]
        broker.kill()
        time.sleep(5)
        broker.start()
        # The next fault may kill another, and two of the three must be in sync.
        until(self._in_sync, "the broker to catch up", timeout_s=180, every_s=0.5)

    def kill_a_transaction_coordinator(self):
        async def find():
            with closing(Cluster(Settings(kafka=self._kafka.servers))) as cluster:
                name = (
                    f"{self._deployment.prefix}.join.{self._rng.randrange(self._deployment.shards)}"
                )
                try:
                    return await cluster.coordinator(name, of_transaction=True)
                except Unavailable:
                    return None

        _, port = until(lambda: asyncio.run(find()), "a coordinator")
        self.kill_a_broker(self._kafka.ports.index(port))

    def _in_sync(self):
        found = self._deployment.admin.list_topics(timeout=60)
        partitions = [p for topic in found.topics.values() for p in topic.partitions.values()]
        return all(map(listens, self._kafka.ports)) and all(len(p.isrs) == 3 for p in partitions)

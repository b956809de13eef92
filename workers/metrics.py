"""A worker's Prometheus metrics. The rules count in plain integers, which are added after a commit."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from ..engine.step import Step


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"fanin_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"fanin_{name}", meaning, labels, registry=registry)

        self._counters = {
            "records": counter("events", "Events or commands read from the sources."),
            "results": counter("results", "Joins that ended.", "node", "outcome"),
            "rejected": counter("rejected", "Discards and dead letters.", "reason"),
        }
        self._forwards = counter("forwards", "Records sent on to the shard that is their home.")
        self.recoveries = counter("recoveries", "Times that a shard had to recover.")
        self.shards = gauge("shards", "Shards that this worker is running.")
        self.lag = gauge("lag_records", "Records that a shard has yet to read.", "shard")
        self.held = gauge("timeouts_held_seconds", "How long the earliest timeout has been due.")
        self._commit_seconds = Histogram(
            "fanin_commit_duration_seconds",
            "How long a Kafka transaction takes.",
            registry=registry,
        )

    def committed(self, step: Step, seconds: float) -> None:
        self._commit_seconds.observe(seconds)
        self.count(step)

    def count(self, step: Step) -> None:
        if step.forwards:
            self._forwards.inc(len(step.forwards))
        for (name, *labels), count in step.counts.items():
            counter = self._counters[name]
            (counter.labels(*labels) if labels else counter).inc(count)

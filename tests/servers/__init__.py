"""Real Kafka and Redis for the tests and benchmarks, on loopback."""

"""The service on Kafka and Redis, beside workers that run elsewhere."""

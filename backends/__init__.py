"""Kafka, Redis and SQLite, each behind a few methods, and the interface that clients use."""

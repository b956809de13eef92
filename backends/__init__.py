"""The ports that the loop needs, in `ports.py`, and their adapters for Kafka, Redis and SQLite."""

"""Kafka, spoken through aiokafka's connections, requests and record codecs.

aiokafka's own producer resends a commit unseen and commits after a failed send, and its consumer
cannot read some compacted topics. So the loop makes its requests itself, each one exactly once.
"""

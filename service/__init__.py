"""What a user can ask of a deployment, once on Kafka and once on SQLite. See `interface.py`."""

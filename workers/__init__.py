"""The loop that joins and the accumulator share. `shard.py` is the place to start reading."""

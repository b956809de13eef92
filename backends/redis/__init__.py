"""Redis, as the working copy of each shard's state."""

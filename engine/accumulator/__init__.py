"""The rules for the accumulator. `rules.py` is the place to start reading."""

"""The rules for joins. `rules.py` is the place to start reading."""

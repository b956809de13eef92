"""Measurements on real servers. `docs/performance.md` and `docs/guarantees.md` have the figures."""

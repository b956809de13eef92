"""Steady load on three brokers and real workers, under faults, checked from the public topics."""

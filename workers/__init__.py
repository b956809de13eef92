"""The loop that joins and the accumulator share. `transaction.py` is the place to start reading."""

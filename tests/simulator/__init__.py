"""The real loop, recovery and round, over stand-ins for Kafka and Redis, on a virtual clock.

python -m tests.simulator 0 10000    # these seeds, on all cores
python -m tests.simulator 17         # replay one, with the workers' logs
"""

"""Hangs in its first round, with rank 1 elsewhere than the rest."""

import os
import time


def read_shard():
    time.sleep(1000)


def step():
    print("step")
    if os.environ["BARRIER_RANK"] == "1":
        read_shard()
    time.sleep(1000)


if os.environ["BARRIER_ROUND"] == "1":
    step()

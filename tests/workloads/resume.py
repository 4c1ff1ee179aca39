"""Adds up one all-reduce a step, from rank 0's checkpoint on. Rank 1 dies halfway through the first round."""

import json
import os
import signal
import sys
from pathlib import Path

from witness import note

STEPS = 20
CHECKPOINT = Path("/shared/checkpoint")

if sys.argv[1] == "jax":
    import jax
    import numpy

    import jobset_barrier

    jobset_barrier.jax.initialize()
    rank = jax.process_index()
    psum = jax.pmap(lambda number: jax.lax.psum(number, "all"), "all")

    def all_reduce(number):
        return psum(numpy.array([number])).addressable_data(0).item()

else:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank = dist.get_rank()

    def all_reduce(number):
        total = torch.tensor(number)
        dist.all_reduce(total)
        return total.item()


resumed, total = json.loads(CHECKPOINT.read_text()) if CHECKPOINT.exists() else (0, 0)
for step in range(resumed + 1, STEPS + 1):
    if (os.environ["BARRIER_ROUND"], rank, step) == ("1", 1, STEPS // 2):
        os.kill(os.getpid(), signal.SIGKILL)
    total += all_reduce(step * (rank + 1))
    if rank == 0:
        CHECKPOINT.with_suffix(".new").write_text(json.dumps([step, total]))
        CHECKPOINT.with_suffix(".new").replace(CHECKPOINT)
note(sum=total, resumed=resumed)
if sys.argv[1] != "jax":
    dist.destroy_process_group()

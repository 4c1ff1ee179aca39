"""A small DDP job that prints the time of its first step. Rank 1 crashes when the file CRASH appears."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
optimizer, crash = torch.optim.AdamW(model.parameters()), Path(os.environ["CRASH"])
for step in range(10**9):
    model(torch.randn(8, 64)).sum().backward()
    optimizer.step()
    if step == 0:
        os.write(1, f"stepped {time.time_ns()}\n".encode())
    if dist.get_rank() == 1 and crash.exists():
        crash.unlink()
        os.write(1, f"crashed {time.time_ns()}\n".encode())
        raise RuntimeError("told to crash")
    time.sleep(0.01)

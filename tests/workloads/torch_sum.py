"""Knows nothing of the barrier."""

import time

import torch
import torch.distributed as dist
from witness import note, stays


def all_reduce(number):
    total = torch.tensor(number)
    dist.all_reduce(total)
    return total.item()


dist.init_process_group("gloo")
note(sum=all_reduce(dist.get_rank() + 1))
while all_reduce(int(stays())):
    time.sleep(0.2)
dist.destroy_process_group()

"""Prints the mean nanoseconds of a barrier between RANKS processes: meetings.py ours|store|gloo RANKS."""

import multiprocessing
import os
import socket
import sys
import time

import torch.distributed as dist

import jobset_barrier

kind, size = sys.argv[1], int(sys.argv[2])
TIMES = 1600 // size
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]


def barrier_of(rank):
    if kind == "ours":
        os.environ.update(BARRIER_MEMBER=str(rank), BARRIER_SIZE=str(size))
        return lambda step: jobset_barrier.wait("step")
    store = dist.TCPStore("127.0.0.1", port, size, is_master=rank == 0)
    if kind == "gloo":
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
        return lambda step: dist.barrier()

    def through_store(step):
        if store.add(f"arrived-{step}", 1) == size:
            store.set(f"go-{step}", "")
        store.wait([f"go-{step}"])

    return through_store


def run(rank):
    barrier = barrier_of(rank)
    barrier(-1)
    started = time.monotonic_ns()
    for step in range(TIMES):
        barrier(step)
    if rank == 0:
        print((time.monotonic_ns() - started) // TIMES, flush=True)
    ended.wait()


forking = multiprocessing.get_context("fork")
ended = forking.Barrier(size)
for process in [forking.Process(target=run, args=(rank,)) for rank in range(size)]:
    process.start()

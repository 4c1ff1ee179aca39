"""As ddp.py, in JAX."""

import os
import time
from pathlib import Path

import jax
import numpy

import jobset_barrier

# Gloo writes to standard output in pieces.
out = os.dup(1)
os.dup2(2, 1)
jobset_barrier.jax.initialize()
gradient = jax.grad(lambda weights, batch: (batch @ weights).sum())
train = jax.pmap(lambda weights, batch: weights - 1e-3 * jax.lax.psum(gradient(weights, batch), "all"), "all")
weights, crash = numpy.ones((1, 64, 64)), Path(os.environ["CRASH"])
for step in range(10**9):
    weights = train(weights, numpy.random.rand(1, 8, 64)).block_until_ready()
    if step == 0:
        os.write(out, f"stepped {time.time_ns()}\n".encode())
    if jax.process_index() == 1 and crash.exists():
        crash.unlink()
        os.write(out, f"crashed {time.time_ns()}\n".encode())
        raise RuntimeError("told to crash")
    time.sleep(0.01)

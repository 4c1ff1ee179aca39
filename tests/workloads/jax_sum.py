import os

import jax
import numpy
from witness import note

import jobset_barrier

if "BY_HAND" in os.environ:
    index = int(os.environ["JOB_COMPLETION_INDEX"])
    jax.distributed.initialize(os.environ["BY_HAND"], 4, index, initialization_timeout=15)
else:
    jobset_barrier.jax.initialize(initialization_timeout=15)
total = jax.pmap(lambda number: jax.lax.psum(number, "all"), "all")(numpy.array([jax.process_index() + 1]))
note(sum=total.addressable_data(0).item())

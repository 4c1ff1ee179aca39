"""Two ranks a pod, which meet STEPS times, and then until the scenario ends them."""

import glob
import os
import sys

from witness import note, stays

import jobset_barrier as jb

child = os.fork()
os.environ.update(BARRIER_LOCAL_RANK=str(int(child == 0)), BARRIER_LOCAL_SIZE="2")
me = jb.info()
try:
    first = jb.wait("slice", scope="slice", value=b"%d" % me.rank)
    note(rank=me.rank, first_of_slice=first.decode(), relays=len(glob.glob("/run/jobset-barrier/*.sock")))
    step, more = 0, b"1"
    while step < int(os.environ["STEPS"]) or more == b"1":
        heard = jb.wait("step", value=b"%d %d %d" % (step, me.rank, stays())).split()
        assert heard[:2] == [b"%d" % step, b"0"]
        step, more = step + 1, heard[2]
    note(steps=step)
except jb.BrokenBarrierError as error:
    note(error=error)
sys.exit(child and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

"""What is said of real gloo jobs that hang or crash. HANGS=100 runs that many hangs in all."""

import os
import random
import re
import socket
import sys
from pathlib import Path

import pytest

KINDS = ["loader", "lock", "collective"]
HANGS = int(os.environ.get("HANGS", 0))

TRAINING = """
    import threading, torch, torch.distributed as dist
    if jb.info().round > len(PLAN):
        sys.exit()
    kind, stuck = PLAN[jb.info().round - 1]
    dist.init_process_group("gloo")
    other, secret = dist.new_group(), "a value of a variable"

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 1
        def __getitem__(self, _):
            time.sleep(1000)

    def loader():
        next(iter(torch.utils.data.DataLoader(Data(), num_workers=1)))

    def lock():
        held = threading.Lock()
        held.acquire()
        held.acquire()

    def collective():
        dist.broadcast(torch.ones(1), (stuck + 1) % dist.get_world_size(), group=other)

    def crash():
        raise ValueError("a bad shard")

    for step in range(9):
        if (step, dist.get_rank()) == (3, stuck):
            globals()[kind]()
        dist.all_reduce(torch.ones(1))
        if dist.get_rank() == 0:
            print("step", step)
"""


def train(bench, plan, seats, local, wrapper=(), is_warm=False):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={local}"] if local > 1 else []
    if is_warm:
        launcher = [Path(sys.executable).parent / "barrier-torchrun", f"--nproc-per-node={local}"]
    script = bench.script(f"\n    PLAN = {plan}{TRAINING}")
    flags = ["--framework=torch", "--restart-limit=100/1h", "--restart-grace=5s", "--progress-pattern=^step"]
    flags += ["--progress-timeout=3s", "--first-progress-timeout=5m"]
    agent_sets = ["sh", "-c", f'export MASTER_PORT={port} PET_MASTER_PORT={port}; exec "$@"', "sh"]
    command = [*agent_sets, *wrapper, sys.executable, *launcher, script]
    return [bench.seat(f"n{seat}", seats, command, *flags, verb="supervise") for seat in range(seats)]


SHAPES = [(2, 2, False), (2, 2, True)] + [(4, 1, False), (3, 2, True), (4, 2, True)] * bool(HANGS)


@pytest.mark.parametrize("seats, local, is_warm", SHAPES)
def test_the_stuck_rank_is_the_only_suspect(bench, seats, local, is_warm):
    dice = random.Random(seats + is_warm)
    plan = [(KINDS[hang % 3], dice.randrange(seats * local)) for hang in range(HANGS // len(SHAPES) or 3)]
    members = train(bench, plan, seats, local, is_warm=is_warm)
    for round, (kind, stuck) in enumerate(plan, 1):
        line = bench.server.says(f"restarting round {round} in place")
        named = re.findall(r"n(\d) \(rank \d\) (?:is|has the process of rank (\d)) in ", line)
        assert named == [(str(stuck // local), str(stuck) if local > 1 else "")], (kind, line)
    log = bench.server.output()
    assert f"{seats * local - 1} in all_reduce (distributed_c10d.py:" in log
    assert all(re.search(rf" 1 in .*{kind} \(script", log) for kind in KINDS)
    assert "a value of a variable" not in log + "".join(member.succeeds() for member in members)


@pytest.mark.parametrize("wrapper", [[], ["sh", "-c", '"$@" 2>&1', "sh"]], ids=["stderr", "stdout"])
def test_the_first_workers_exception_is_quoted_under_torchrun(bench, wrapper):
    train(bench, [("crash", 1)], 1, 2, wrapper)
    line = bench.server.says("first to fail")
    assert "in crash" in line and "[rank1]: ValueError: a bad shard" in line, line

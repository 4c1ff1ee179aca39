import sys
from pathlib import Path

TORCHRUN = Path(sys.executable).with_name("torchrun")

# Once, one worker dies after the first sum, while the other node's are idle and notice nothing.
TRAIN = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
assert (jb.info().rank, jb.info().size) == (dist.get_rank(), dist.get_world_size())
is_first_try = not os.path.exists("failed")
jb.wait("summed")
os.write(1, f"sum {total} in round {jb.info().round}\\n".encode())
jb.wait("written")
if is_first_try and dist.get_rank() == 3:
    open("failed", "w").close()
    os._exit(1)
time.sleep(600 * is_first_try)
dist.destroy_process_group()
"""


def test_the_plug_in_runs_two_nodes_of_two_ranks_and_survives_a_workers_restart(bench):
    command = [TORCHRUN, "--rdzv-backend=jobset-barrier", f"--rdzv-endpoint={bench.address}", "--rdzv-id=job"]
    command += ["--nnodes=2", "--nproc-per-node=2", "--max-restarts=1", bench.script(TRAIN)]
    nodes = [bench.spawn(command, BARRIER_TOKEN="secret", GLOO_SOCKET_IFNAME="lo") for _ in range(2)]
    for node in nodes:
        assert [node.succeeds().count(f"sum 10 in round {round}") for round in (1, 2)] == [2, 2]


def test_the_plug_in_refuses_a_range_of_nodes(bench):
    node = bench.spawn([TORCHRUN, "--rdzv-backend=jobset-barrier", "--nnodes=1:2", "train.py"])
    node.says("give --nnodes one number")
    assert node.child.wait(150) != 0

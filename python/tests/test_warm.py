"""barrier-torchrun, beside torchrun itself."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import until

WARM, TORCHRUN = (str(Path(sys.executable).parent / name) for name in ("barrier-torchrun", "torchrun"))

CRASHES_TWICE = """
    import json, random, numpy
    seen = {"warm": "torch" in sys.modules, "left": os.environ.get("LEFT")}
    import torch, torch.distributed as dist
    seen["marked"] = hasattr(torch, "mark")
    torch.mark = os.environ["LEFT"] = "by an earlier round"
    dist.init_process_group("gloo")
    seen["stored"] = dist.distributed_c10d._get_default_store().add(f"key{dist.get_rank()}", 1)
    seen["random"] = [random.random(), numpy.random.rand(), torch.rand(1).item()]
    total = torch.ones(1)
    dist.all_reduce(total)
    os.write(1, f"seen {json.dumps({**seen, 'total': total.item()})}\\n".encode())
    dist.barrier()
    if jb.info().round < 3 and dist.get_rank() == 3:
        unflushed = open(f"unflushed-{jb.info().round}", "w")
        unflushed.write("kept")
        raise ValueError("a bad shard")
    dist.barrier()
"""


def gang(bench, seats, words, script="{}"):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        "bash",
        "-c",
        f"set -o pipefail; export PET_MASTER_PORT={port}; " + script.format('"$@"'),
        "sh",
        WARM,
        *words,
    ]
    return [
        bench.seat(f"n{seat}", seats, command, "--framework=torch", verb="supervise") for seat in range(seats)
    ]


def first_to_fail(bench):
    """The server's last word on each round that failed."""
    rounds = bench.server.output().split("released ")[1:-1]
    return [[line for line in it.splitlines() if "first to fail" in line][-1] for it in rounds]


def test_each_round_starts_warm_and_clean_behind_a_pipe_and_nothing_outlasts_the_agent(bench):
    members = gang(bench, 2, ["--nproc_per_node=2", bench.script(CRASHES_TWICE)], "{} 2>&1 | tee -a log")
    output = "".join(member.succeeds() for member in members)
    seen = [json.loads(line[5:]) for line in output.splitlines() if line.startswith("seen ")]
    assert len({number for it in seen for number in it.pop("random")}) == 3 * 12
    assert seen == [{"warm": True, "left": None, "marked": False, "stored": 1, "total": 4}] * 12
    assert [(bench.directory / f"unflushed-{round}").read_text() for round in (1, 2)] == ["kept"] * 2
    assert ["[rank3]: ValueError: a bad shard" in line for line in first_to_fail(bench)] == [True, True]
    until("the interpreters to go", lambda: not list(bench.directory.glob("jobset-barrier-warm-*")))


@pytest.mark.parametrize("wrapper", ["exec {}", "{} 2>&1 | tee -a log"])
def test_the_node_whose_worker_died_is_named_though_it_ends_last(bench, wrapper):
    script = bench.script("""
        import signal, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        signal.signal(signal.SIGTERM, signal.SIG_IGN if dist.get_rank() == 2 else signal.SIG_DFL)
        dist.barrier()
        open(f"past{dist.get_rank()}", "w").close()
        def after(*names):
            while not all(map(os.path.exists, names)):
                time.sleep(0.01)
        if jb.info().round > 1:
            pass
        elif dist.get_rank() == 3:
            after("past0", "past1", "past2")
            os.kill(os.getpid(), signal.SIGKILL)
        elif dist.get_rank() == 2:
            after("saved")
            open("kept", "w").close()
            os._exit(0)
        else:
            dist.recv(torch.ones(1), 3)
    """)
    members = gang(bench, 2, ["--nproc_per_node=2", script], wrapper)
    members[1].says("stopping the command, as n0")
    (bench.directory / "saved").touch()
    for member in members:
        member.succeeds()
    (verdict,) = first_to_fail(bench)
    assert "n1 (rank 1)" in verdict and "137" in verdict and (bench.directory / "kept").exists(), verdict


def test_a_worker_gets_what_torchrun_gives_it(bench):
    script = bench.script("""
        import json
        names = "RANK LOCAL_RANK GROUP_RANK ROLE_RANK ROLE_NAME WORLD_SIZE LOCAL_WORLD_SIZE"
        names += " GROUP_WORLD_SIZE ROLE_WORLD_SIZE OMP_NUM_THREADS TORCH_NCCL_ASYNC_ERROR_HANDLING"
        names += " TORCHELASTIC_RESTART_COUNT TORCHELASTIC_USE_AGENT_STORE"
        facts = [__name__, sys.argv, sys.path[0], os.getcwd(), [os.environ[name] for name in names.split()]]
        os.write(1, f"seen {json.dumps(facts)}\\n".encode())
    """)
    words = ["--standalone", "--nproc-per-node", "2", "--role=trainer", str(script), "--nnodes=9", "-m"]
    runs = [bench.spawn([TORCHRUN, *words]), bench.spawn([WARM, *words]), *gang(bench, 1, words)]
    theirs, *ours = (
        sorted(line for line in run.succeeds().splitlines() if line.startswith("seen ")) for run in runs
    )
    assert len(theirs) == 2 and ours == [theirs, theirs]


def test_sigterm_reaches_each_worker_once_and_its_checkpoint_is_awaited(bench):
    script = bench.script("""
        import signal
        def save(*_):
            time.sleep(1)
            os.write(1, b"saved\\n")
            sys.exit()
        signal.signal(signal.SIGTERM, save)
        os.write(1, b"working\\n")
        time.sleep(1000)
    """)
    (member,) = gang(bench, 1, ["--nproc-per-node=2", script], "{} 2>&1 | tee log")
    until("both to work", lambda: member.output().count("working") == 2)
    os.kill(member.child.pid, signal.SIGTERM)
    assert (member.child.wait(150), member.output().count("saved\n")) == (143, 2)


def test_an_import_that_starts_a_thread_is_named_and_the_round_starts_cold(bench):
    (bench.directory / "eager.py").write_text(
        "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()"
    )
    script = bench.script('print("warm:", "torch" in sys.modules)')
    (member,) = gang(bench, 1, ["--preload=eager", script], "PYTHONPATH=. {}")
    output = member.succeeds()
    assert "starting cold, as importing eager starts a thread" in output and "warm: False" in output


@pytest.mark.parametrize(
    "flag, words",
    [
        ("--tee=3", "--tee is not supported"),
        ("--log-dir logs", "--log-dir is not supported"),
        ("--rdzv-backend=c10d", "set framework to torch"),
        ("--max-restarts=3", "set restart-limit"),
        ("--nnodes=1:4", "one number"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(flag, words):
    ended = subprocess.run([WARM, *flag.split(), "train.py"], capture_output=True, text=True, check=False)
    assert ended.returncode == 2 and words in ended.stderr, ended.stderr

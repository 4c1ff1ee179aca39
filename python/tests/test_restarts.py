import os
import re
import sys


def supervised(bench, source, *flags):
    command = [sys.executable, bench.script(source)]
    return [bench.seat(f"n{seat}", 2, command, *flags, verb="supervise") for seat in range(2)]


def test_a_barrier_of_a_stopped_round_fails_and_the_next_round_meets_afresh(bench):
    source = """
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        jb.wait("ready")
        if jb.info().round == 2:
            sys.exit()
        if jb.info().rank == 1:
            os._exit(1)
        for name in ["open", "later"]:
            try:
                jb.wait(name)
            except jb.BrokenBarrierError as error:
                print(name, "broke:", error)
    """
    survivor, _ = supervised(bench, source, "--restart-grace=1h")
    assert "round 1 is over: the gang is being restarted in place" in survivor.says("later broke:")
    assert "round 2" in survivor.succeeds()


def test_a_call_of_progress_keeps_a_quiet_gang_from_being_restarted(bench):
    source = """
        if jb.info().round == 1:
            for _ in range(100):
                jb.progress()
                time.sleep(0.1)
            print("hanging")
            time.sleep(1000)
    """
    members = supervised(bench, source, "--progress-timeout=5s", "--progress-pattern=none")
    for member in members:
        assert "hanging" in member.succeeds()


def test_pytorch_frees_the_shared_memory_of_a_command_that_crashes(bench):
    source = """
        if jb.info().round == 2:
            sys.exit()
        import torch
        torch.multiprocessing.set_sharing_strategy("file_system")
        tensor = torch.zeros(10).share_memory_()
        print("shares", tensor.untyped_storage()._share_filename_cpu_()[1].decode(), flush=True)
        os._exit(1)
    """
    member = bench.seat("n0", 1, [sys.executable, bench.script(source)], verb="supervise")
    output = member.succeeds()
    name = re.search(r"shares (/torch_\S+)", output)[1]
    assert "SIGKILL" not in output
    assert not os.path.exists(f"/dev/shm{name}")

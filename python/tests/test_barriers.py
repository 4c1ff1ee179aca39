import json
import signal
import subprocess
import sys

import pytest
from conftest import PROGRAMS, until

import jobset_barrier as jb

TRY = """
def attempt(*arguments, **options):
    try:
        os.write(1, f"passed {jb.wait(*arguments, **options)}\\n".encode())
    except jb.BarrierError as error:
        os.write(1, f"{type(error).__name__}: {error}\\n".encode())
"""


def test_a_thousand_barriers_across_eight_ranks_stay_in_step_through_coordinator_restarts(bench):
    seats = bench.gang(
        """
        me, steps = jb.info().rank, os.open("steps", os.O_CREAT | os.O_APPEND | os.O_WRONLY)
        for step in range(1000):
            os.write(steps, b"%03d\\n" % step)
            assert jb.wait("step", value=b"%d of %d" % (step, me)) == b"%d of 0" % step
            # So that the test, however slow, gets its restarts in before the end.
            while step == 990 and not os.path.exists("restarted"):
                time.sleep(0.01)
        os.write(1, b"done\\n")
        """,
        local=4,
    )
    steps = bench.directory / "steps"
    for step in (100, 300, 500, 700):
        until(f"step {step}", lambda step=step: steps.exists() and steps.stat().st_size > step * 8 * 4)
        until("one connection a seat", lambda: bench.connections() == 2)
        bench.kill_server()
        bench.start_server()
    (bench.directory / "restarted").touch()
    assert [seat.succeeds().count("done") for seat in seats] == [4, 4]
    assert steps.read_text().split() == [f"{step:03}" for step in range(1000) for _ in range(8)]


def test_a_timeout_names_the_missing_rank_and_leaves_all_in_step(bench):
    source = """
jb.wait("start")
while jb.info().rank == 3 and not os.path.exists("go"):
    time.sleep(0.01)
attempt("load", timeout=3)
attempt("load", value=b"again")
"""
    first, second = bench.gang(TRY + source, local=2)
    message = 'BarrierTimeoutError: barrier "load": timed out after 3s waiting for rank 3 (n1, local rank 1)'
    assert first.says("Error") == message
    (bench.directory / "go").touch()
    for seat in (first, second):
        assert (seat.succeeds().count(message), seat.output().count("passed b'again'")) == (2, 2)


@pytest.mark.parametrize(
    ("local", "fate"),
    [(1, "rank 1 (n1) exited, or lost the connection"), (2, "rank 3 (n1, local rank 1) exited")],
)
def test_a_killed_rank_fails_the_others_by_name_though_its_forked_child_lives(bench, local, fate):
    source = """
jb.wait("start")
if jb.info().rank == jb.info().size - 1:
    if os.fork() == 0:
        time.sleep(600)
    os.kill(os.getpid(), 9)
attempt("next", timeout=12)
"""
    first, _ = bench.gang(TRY + source, local=local)
    assert first.says("next") == f'BrokenBarrierError: barrier "next": {fate}'


KILL_RELAYS = """
import fcntl, glob, struct
jb.wait("start")
if jb.info().rank == 0:
    query = struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0)
    files = [open(path) for path in glob.glob("jobset-barrier-*/*.lock")]
    relays = [struct.unpack("hhqqi", fcntl.fcntl(file, fcntl.F_GETLK, query))[4] for file in files]
    assert len(relays) == 2 and all(relays)
"""


def test_ranks_outlast_their_relay(bench):
    source = TRY + KILL_RELAYS + '    [os.kill(relay, 9) for relay in relays]\nattempt("next")'
    assert [seat.succeeds().count("passed") for seat in bench.gang(source, local=2)] == [2, 2]


def test_a_rank_that_dies_together_with_its_relay_is_named(bench):
    die = """
    [os.kill(relay, 19) for relay in relays]
    parent = os.getpid()
    if os.fork() == 0:
        while os.getppid() == parent:
            time.sleep(0.01)
        [os.kill(relay, 9) for relay in relays]
    os._exit(0)
attempt("next")
"""
    _, second = bench.gang(TRY + KILL_RELAYS + die, local=2)
    assert second.says("next").endswith("rank 0 (n0, local rank 0) exited")


def test_a_wait_may_be_given_up_and_taken_up_again_any_number_of_times(bench):
    source = """
import signal
tries = 0
while jb.info().rank == 0 and tries < 70:
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        jb.wait("x")
    except ZeroDivisionError:
        tries += 1
if tries:
    open("go", "w").close()
while not os.path.exists("go"):
    time.sleep(0.01)
attempt("x")
"""
    (seat,) = bench.gang(TRY + source, seats=1, local=2)
    assert seat.succeeds().count("passed") == 2


def test_waiting_frees_the_gil_and_ctrl_c_ends_it_and_the_wait_can_be_taken_up_again(bench):
    first, second = bench.gang(
        """
        import threading
        if jb.info().rank == 0:
            threading.Timer(0.3, print, ["another thread runs"]).start()
            try:
                jb.wait("late", value=b"x")
            except KeyboardInterrupt:
                open("go", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.01)
        print(jb.wait("late", value=b"x"), jb.wait("late", value=b"y"))
        """
    )
    first.says("another thread runs")
    first.child.send_signal(signal.SIGINT)
    assert all("b'x' b'y'" in seat.succeeds() for seat in (first, second))


def test_forked_data_loader_workers_are_harmless_and_cannot_pass_for_the_rank(bench):
    source = """
import torch
jb.wait("start")
for batch in torch.utils.data.DataLoader(range(6), num_workers=2, multiprocessing_context="fork"):
    jb.wait("batch")
if os.fork() == 0:
    attempt("batch")
    sys.exit()
assert os.wait()[1] == 0
attempt("end")
"""
    for seat in bench.gang(TRY + source):
        assert "ConfigurationError: another process is local rank 0 of 1" in seat.succeeds()
        assert seat.output().endswith("passed b''\n")


def test_programs_that_run_one_after_another_meet_afresh_whatever_their_widths(bench):
    script = bench.script('os.write(1, jb.wait("same", value=sys.argv[1].encode()) + b" ")')
    run = f"{sys.executable} {script}"
    pair = f"export LOCAL_WORLD_SIZE=2; LOCAL_RANK=0 {run} three & LOCAL_RANK=1 {run} three; wait"
    for seat in [bench.seat(member, 2, ["sh", "-c", f"{run} one; {run} two; {pair}"]) for member in "ab"]:
        assert seat.succeeds().endswith("one two three three ")


def test_two_threads_cannot_wait_at_one_name(bench):
    source = """
import threading
jb.info().rank and time.sleep(600)
threading.Thread(target=attempt, args=["x"]).start()
attempt("x")
"""
    bench.gang(TRY + source)[0].says("give each thread a name of its own")


def test_a_call_from_an_earlier_round_never_counts_though_a_restart_reuses_its_number(bench):
    stale = bench.gang(
        'jb.wait("start")\nprint("round", jb.info().round)\n'
        + 'jb.wait("x") if jb.info().rank else time.sleep(600)'
    )
    stale[1].says("round 1")
    bench.kill_server()
    bench.start_server()
    until("the stale ranks to reconnect", lambda: bench.connections() == 2)
    fresh, _ = bench.gang(TRY + 'print("round", jb.info().round)\njb.info().rank or attempt("x", timeout=1)')
    assert "round 1" in fresh.succeeds()
    assert "timed out after 1s waiting for rank 1" in fresh.output()


def test_with_the_variables_and_no_agent_it_joins_by_itself(bench):
    script = bench.script('jb.wait("x", scope="slice")\nprint(jb.info())')
    shared = dict(BARRIER_SERVER=bench.address, BARRIER_GANG="g", BARRIER_SIZE="2", BARRIER_TOKEN="secret")
    _, second = [bench.spawn([sys.executable, script], BARRIER_MEMBER=member, **shared) for member in "ab"]
    assert second.succeeds() == (
        "Info(rank=1, size=2, local_rank=0, local_size=1, seat=1, seats=2, slice=0, slices=1, round=1, "
        "leader='127.0.0.1', rank0_address='127.0.0.1')\n"
    )


@pytest.mark.parametrize("local", [1, 2])
def test_a_refusal_reaches_the_program(bench, local):
    (seat,) = bench.gang(TRY + 'os.environ["BARRIER_TOKEN"] = "wrong"\nattempt("x")', seats=1, local=local)
    assert seat.succeeds().count('ConfigurationError: barrier "x": the token is not the one') == local


def test_bad_arguments_and_an_absent_coordinator_are_ordinary_exceptions(bench):
    source = """
attempt("")
attempt("x", value=bytes(4097))
os.kill(server, 9)
attempt("x", timeout=0.1)
"""
    (seat,) = bench.gang(TRY + f"server = {bench.server.child.pid}" + source, seats=1)
    for problem in ("1 to 253 bytes", "this one has 4097", "UnreachableError", "Connection refused"):
        assert problem in seat.succeeds()

    for options, problem in [
        ({}, "set BARRIER_SERVER"),
        ({"timeout": 0}, "above zero"),
        ({"scope": "pod"}, "slice"),
    ]:
        with pytest.raises(jb.ConfigurationError, match=problem):
            jb.wait("x", **options)
    with pytest.raises(TypeError, match="encode it"):
        jb.wait("x", value="text")


def test_grpcurl_needs_only_reflection_and_meets_the_rust_example(bench):
    def call(method, *messages):
        command = ["grpcurl", "-plaintext", "-H", "authorization: Bearer secret", "-d", "@", bench.address]
        request = "".join(map(json.dumps, messages))
        output = subprocess.check_output(
            [*command, f"barrier.v1.BarrierService/{method}"], input=request, text=True, timeout=150
        )
        return json.loads("[" + output.replace("}\n{", "},{") + "]")[-1]

    rust = bench.seat("a", 2, [PROGRAMS / "examples/steps", "2"])
    release = call("Join", {"gang": "train", "member": "b", "nonce": 7, "size": 2})["release"]
    attach = {"gang": "train", "member": "b", "round": release["round"], "rank": release["rank"], "size": 2}
    attach["cohort"] = release["roundId"] + "/0/1"
    for step, value in enumerate(["c3RlcCAwIG9mIHJhbmsgMA==", "c3RlcCAxIG9mIHJhbmsgMA=="]):
        arrive = {"meeting": {"name": "step", "sequence": step}}
        assert call("Meet", {"attach": attach}, {"arrive": arrive})["passed"] == value
    assert rust.succeeds().endswith("rank 0 got step 1 of rank 0\n")

"""A script does the same in a warm worker as under plain `python`, which gives the expected answer."""

import gzip
import os
import signal
import subprocess
import sys
import textwrap
import zipapp
from pathlib import Path

import pytest
from conftest import until

LAUNCHERS = [sys.executable, str(Path(sys.executable).parent / "barrier-jax")]


def start(bench, launcher, *words):
    command = ["sh", "-c", 'export PYTHONPATH="$PWD/library"; exec "$@"', "sh", launcher, *words]
    return bench.seat(Path(launcher).name, 1, command, "--restart-limit=0/1h", verb="supervise")


def write(bench, name, source):
    path = bench.directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("import os, sys\n" + textwrap.dedent(source))


def seen_by_both(bench, *words, ahead=()):
    outputs = [
        start(bench, launcher, *flags, *words).succeeds() for launcher, flags in zip(LAUNCHERS, [(), ahead])
    ]
    assert "starting cold" not in outputs[1]
    plain, warm = ([line for line in it.splitlines() if line.startswith("seen ")] for it in outputs)
    assert plain and warm == plain
    return plain


@pytest.mark.parametrize("words", ["app/__main__.py", "-m app", "app", "app.pyz"])
def test_it_is_main_with_its_own_path_until_the_process_ends(bench, words):
    write(
        bench,
        "app/__main__.py",
        """
        import atexit, pickle
        class State:
            step: int
        print("seen", __name__, __file__, sys.argv, sys.path[0], State.__annotations__)
        atexit.register(lambda: print("seen", pickle.dumps(State())))
        """,
    )
    zipapp.create_archive(bench.directory / "app", bench.directory / "app.pyz")
    assert len(seen_by_both(bench, *words.split(), "--fast")) == 2


def test_jax_takes_the_options_that_are_set_before_its_import_and_no_later_ones(bench):
    write(
        bench,
        "train.py",
        """
        os.environ.update(JAX_ENABLE_X64="True", JAX_DEFAULT_MATMUL_PRECISION="highest", JAX_PLATFORMS="cpu")
        os.environ.update(JAX_NUM_CPU_DEVICES="3", JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.5")
        os.environ["JAX_LEGACY_PRNG_KEY"] = "warn"
        from jax.numpy import ones
        os.environ["JAX_DEBUG_NANS"] = "1"
        import jax
        print("seen", ones(1).dtype, jax.device_count(), jax.config.values)
        """,
    )
    assert seen_by_both(bench, "train.py")[0].startswith("seen float64 3 ")


X64 = 'os.environ["JAX_ENABLE_X64"] = "1"'


@pytest.mark.parametrize(
    "source",
    [
        f"{X64}; from layers import jax",
        f"import json, tools; {X64}; from layers import jax",
        f'import importlib; {X64}; jax = importlib.import_module("jax")',
        f'if "jax" not in sys.modules: {X64}\nimport jax',
    ],
    ids=["preloaded", "after another", "import_module", "if not imported"],
)
def test_an_option_applies_however_jax_is_imported(bench, source):
    write(bench, "library/model.py", "import tools, layers")
    write(bench, "library/tools.py", "")
    write(bench, "library/layers.py", "import jax")
    write(bench, "train.py", f'{source}\nprint("seen", jax.numpy.ones(1).dtype)')
    assert seen_by_both(bench, "train.py", ahead=["--preload=model"]) == ["seen float64"]


def test_an_option_whose_variable_is_removed_has_its_default(bench, monkeypatch):
    monkeypatch.setenv("JAX_ENABLE_X64", "1")
    write(
        bench,
        "train.py",
        'del os.environ["JAX_ENABLE_X64"]; import jax; print("seen", jax.numpy.ones(1).dtype)',
    )
    assert seen_by_both(bench, "-u", "train.py") == ["seen float32"]


def test_an_import_that_sets_an_option_is_named_and_the_round_starts_cold(bench):
    write(bench, "library/model.py", f"{X64}; import jax")
    write(bench, "train.py", 'from model import jax; print("seen", jax.numpy.ones(1).dtype)')
    output = start(bench, LAUNCHERS[1], "--preload=model", "train.py").succeeds()
    assert "starting cold, as importing model changes JAX_ENABLE_X64" in output and "seen float64" in output


@pytest.mark.parametrize("launcher", LAUNCHERS, ids=["python", "warm"])
@pytest.mark.parametrize(("script", "code", "frames"), [("train.py", 1, 2), ("trian.py", 2, 0)])
def test_a_failure_shows_only_the_scripts_own_frames(bench, launcher, script, code, frames):
    write(bench, "train.py", "def load(): raise ValueError\nload()")
    member = start(bench, launcher, script)
    assert member.child.wait(150) == code
    assert member.output().count("  File ") == frames and script in member.output()


def test_a_variable_that_an_import_sets_stands(bench):
    write(bench, "library/tuning.py", 'os.environ["TUNED"] = "yes"')
    write(bench, "train.py", 'import tuning; print("seen", os.environ.get("TUNED"))')
    assert seen_by_both(bench, "train.py", ahead=["--preload=tuning"]) == ["seen yes"]


def test_a_failure_completes_compressed_files_and_waits_for_no_reader(bench):
    write(
        bench,
        "train.py",
        """
        import gzip, socket, threading
        metrics = gzip.open("metrics.gz", "wt")
        metrics.write("kept")
        ours, theirs = socket.socketpair()
        theirs.send(b"x")
        threading.Thread(target=ours.makefile("rb").read, daemon=True).start()
        while __import__("select").select([ours], [], [], 0)[0]:
            pass
        raise ValueError
        """,
    )
    assert start(bench, LAUNCHERS[1], "train.py").child.wait(150) == 1
    assert gzip.decompress((bench.directory / "metrics.gz").read_bytes()) == b"kept"


@pytest.mark.parametrize(("name", "code"), [("SIGHUP", 0), ("SIGALRM", 0), ("SIGWINCH", 0), ("SIGTERM", 42)])
def test_a_signal_reaches_its_handler_and_the_exit_code_is_the_scripts(bench, name, code):
    write(
        bench,
        "train.py",
        f"""
        import signal, time
        signal.signal(signal.{name}, lambda *_: sys.exit({code}))
        print("working")
        while True:
            time.sleep(0.05)
        """,
    )
    for launcher in LAUNCHERS:
        member = start(bench, launcher, "train.py")
        member.says("working")
        os.kill(member.child.pid, getattr(signal, name))
        assert member.child.wait(150) == code, launcher


@pytest.mark.parametrize("launcher", LAUNCHERS, ids=["python", "warm"])
def test_a_script_that_ignores_sigterm_does_not_outlive_a_killed_agent(bench, launcher):
    write(
        bench,
        "train.py",
        """
        import fcntl, signal, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        device = open("device", "w")
        fcntl.flock(device, fcntl.LOCK_EX)
        print("working")
        time.sleep(200)
        """,
    )
    member = start(bench, launcher, "train.py")
    member.says("working")
    take = ["flock", "--nonblock", bench.directory / "device", "true"]
    assert subprocess.call(take) == 1
    member.child.kill()
    until("the device to be free", lambda: subprocess.call(take) == 0)

"""JAX under an agent that restarts in place."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

WARM = str(Path(sys.executable).parent / "barrier-jax")

RAISES_ONCE = """
    import atexit, json, numpy
    seen = {"warm": "jaxlib" in sys.modules, "random": numpy.random.rand(), "rank": os.environ.get("RANK")}
    atexit.register(lambda: print("registered early"))
    import jax
    seen["marked"] = hasattr(jax, "mark")
    jax.mark = True
    jb.jax.initialize(coordinator_address=sys.argv[1])
    sys.excepthook(OSError, OSError("only logged"), None)
    total = jax.pmap(lambda number: jax.lax.psum(number, "all"), "all")
    seen["total"] = total(numpy.ones(1)).addressable_data(0).item()
    os.write(1, f"\\nseen {json.dumps(seen)}\\n".encode())
    jb.wait("seen")
    if jb.info().round == 1 and jax.process_index() == 1:
        unflushed = open("unflushed", "w")
        unflushed.write("kept")
        raise ValueError("a bad shard")
    total(numpy.ones(1)).block_until_ready()
"""


@pytest.mark.parametrize("launcher", [sys.executable, WARM], ids=["python", "warm"])
def test_an_exception_restarts_the_gang_though_a_peer_waits_in_a_collective(bench, launcher):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [launcher, bench.script(RAISES_ONCE), address]
    members = [bench.seat(f"n{seat}", 2, command, "--framework=jax", verb="supervise") for seat in range(2)]
    outputs = [member.succeeds() for member in members]
    lines = [line for output in outputs for line in output.splitlines() if line.startswith("seen ")]
    seen = [json.loads(line.removeprefix("seen ")) for line in lines]
    assert len({it.pop("random") for it in seen}) == 4
    assert seen == [{"warm": launcher == WARM, "rank": None, "marked": False, "total": 2}] * 4
    assert "ValueError: a bad shard" in outputs[1]
    assert outputs[1].count("registered early") == 2
    assert (bench.directory / "unflushed").read_text() == "kept"


def test_with_no_agent_the_script_gets_its_arguments_and_gives_its_exit_code(tmp_path):
    (tmp_path / "train.py").write_text("import sys; print(sys.argv[1:]); sys.exit(3)")
    ended = subprocess.run(
        [WARM, "-m", "train", "--preload", "x"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (ended.returncode, ended.stdout) == (3, "['--preload', 'x']\n")

"""Real programs on loopback. `tests/run` builds them, and installs the wheel."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "target")) / "debug"


def until(what, check):
    deadline = time.monotonic() + 150
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


class Process:
    def __init__(self, command, log, variables):
        self.log = log
        environment = {**os.environ, "PYTHONUNBUFFERED": "1", "TMPDIR": str(log.parent), **variables}
        with log.open("w") as output:
            self.child = subprocess.Popen(
                command, stdout=output, stderr=output, env=environment, cwd=log.parent, start_new_session=True
            )

    def output(self):
        return self.log.read_text()

    def says(self, text):
        def find():
            ended = self.child.poll() is not None
            lines = [line for line in self.output().split("\n")[:-1] if text in line]
            assert lines or not ended, self.output()
            return lines

        return until(f"{text!r} in {self.log}", find)[0]

    def succeeds(self):
        assert self.child.wait(150) == 0, self.output()
        return self.output()


class Bench:
    """A coordinator, and members of the gang "train"."""

    def __init__(self, directory):
        self.directory, self.processes = directory, []
        self.address = "127.0.0.1:0"
        self.start_server()

    def start_server(self):
        command = [PROGRAMS / "barrier-server", "--standalone", "--listen", self.address, "--token", "secret"]
        self.server = self.spawn(command)
        self.address = self.server.says("listening on").split()[-1]

    def kill_server(self):
        self.server.child.kill()
        self.server.child.wait()

    def spawn(self, command, **variables):
        self.processes.append(Process(command, self.directory / f"{len(self.processes)}.log", variables))
        return self.processes[-1]

    def script(self, source):
        path = self.directory / f"script{len(self.processes)}.py"
        path.write_text("import os, sys, time\nimport jobset_barrier as jb\n" + textwrap.dedent(source))
        return path

    def seat(self, member, size, command, *flags, verb="exec"):
        agent = [PROGRAMS / "barrier-agent", verb, "--server", self.address, "--token", "secret", *flags]
        return self.spawn([*agent, "--gang=train", f"--size={size}", f"--member={member}", "--", *command])

    def gang(self, source, seats=2, local=1, python=sys.executable):
        """Runs `source` in every rank, and returns a process for each seat."""
        command = [python, self.script(source)]
        if local > 1:
            rank = f'LOCAL_RANK=$i LOCAL_WORLD_SIZE={local} "$@"'
            command = ["sh", "-c", f"for i in $(seq 0 {local - 1}); do {rank} & done; wait", "sh", *command]
        return [self.seat(f"n{seat}", seats, command) for seat in range(seats)]

    def connections(self):
        """How many the coordinator has accepted and still holds."""
        port = f":{int(self.address.split(':')[1]):04X}"
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return sum(fields[1].endswith(port) and fields[3] == "01" for fields in sockets)


@pytest.fixture
def bench(tmp_path_factory):
    # A short name, as a Unix socket's path is limited.
    bench = Bench(tmp_path_factory.mktemp("b"))
    yield bench
    for process in bench.processes:
        print(f"--- {process.log}\n{process.output()[-3000:]}")
        try:
            os.killpg(process.child.pid, 9)
        except ProcessLookupError:
            continue
        process.child.wait()

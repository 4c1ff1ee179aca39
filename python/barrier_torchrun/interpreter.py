"""The process that has imported torch or JAX. It runs nothing of the script's, so each fork starts clean.

For each round it forks its successor, and then becomes that round's launcher. The agent knows it by its
name, and neither stops it nor waits for it.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import importlib
import marshal
import os
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Mapping
from pathlib import Path

from . import RUNNING, STALE, UNSAFE, jax_options, launch, options, worker

_NAME = "barrier-warm"
_JAX = ["jax", "jax.numpy", "numpy.random"]
_TORCH = ["torch", "torch.distributed", "torch.utils.data", "torch.profiler", "torch._dynamo"]
# Variables that an import may read.
_READ_EARLY = (
    "TORCH_",
    "TORCHDYNAMO_",
    "TORCHINDUCTOR_",
    "PYTORCH_",
    "JAX_",
    "XLA_",
    "TF_",
    "TPU_",
    "LIBTPU_",
    "PYTHON",
    "OMP_",
    "MKL_",
    "KMP_",
    "LD_",
)


def start(path: str) -> bool:
    """Starts one that listens at ``path``. Returns whether it could."""
    wanted = options.parse(sys.argv[1:], os.environ)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            Path(path).unlink(missing_ok=True)
            listener.bind(path)
            os.chmod(path, 0o600)
            listener.listen()
        except OSError as error:
            _complain(wanted, f"{path} cannot be a socket: {error}")
            return False
        listener.set_inheritable(True)
        code = f"import sys; del sys.path[0]; import {__name__} as it; it.serve({listener.fileno()})"
        variables = {**worker.ROOM, **options.thread_limit(wanted), **os.environ}
        os.posix_spawn(sys.executable, [sys.executable, "-u", "-c", code], variables)
    return True


def serve(descriptor: int) -> None:
    os.setsid()
    listener, agent = socket.socket(fileno=descriptor), int(os.environ["BARRIER_AGENT_PID"])
    listener.set_inheritable(False)
    listener.settimeout(1)
    own_name, imported_for = Path("/proc/self/comm").read_text().strip(), None
    before_imports = dict(os.environ)
    preloaded: set[str] = set()
    while True:
        try:
            connection, _ = listener.accept()
        except socket.timeout:
            if not Path(f"/proc/{agent}").exists():
                Path(listener.getsockname()).unlink(missing_ok=True)
                os._exit(0)
            continue
        size, streams, *_ = socket.recv_fds(connection, 4, 3)
        python, arguments, variables, directory = marshal.loads(
            connection.recv(int.from_bytes(size, "big"), socket.MSG_WAITALL)
        )
        try:
            wanted = options.parse(arguments, variables)
        except SystemExit:
            connection.send(STALE)
            os._exit(0)
        conditions = _conditions(python, wanted, variables)
        if imported_for is None and (why := _import(wanted, preloaded)):
            _complain(wanted, why)
            connection.send(UNSAFE)
            os._exit(0)
        if imported_for not in (None, conditions):
            connection.send(STALE)
            os._exit(0)
        imported_for = conditions

        if os.fork() != 0:
            break
        connection.close()
        for stream in streams:
            os.close(stream)
        _leave_round()

    _rename(own_name)
    listener.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    # What an import has set stands, unless this round brings a new value.
    imported = {name: value for name, value in os.environ.items() if before_imports.get(name) != value}
    kept = {
        name: value for name, value in imported.items() if variables.get(name) == before_imports.get(name)
    }
    worker.set_variables({**variables, **kept})
    os.chdir(directory)
    connection.send(RUNNING)
    try:
        code = launch.run(wanted, worker.fork, connection)
    except worker.Forked:
        code = None
    except Exception:
        code = 1
        traceback.print_exc()
    if code is None:
        connection.close()
        return worker.run(wanted, preloaded)
    # The next round need not wait until the kernel has freed this process's memory.
    _leave_round()
    with contextlib.suppress(OSError):
        connection.send(bytes([code]))
    os._exit(0)


def _leave_round() -> None:
    # Left open, these would keep the round's pipes from ending.
    with open(os.devnull, "r+b") as nothing:
        for number in range(3):
            os.dup2(nothing.fileno(), number)
    _rename(_NAME)


def _conditions(python: str, wanted: argparse.Namespace, variables: Mapping[str, str]) -> object:
    early = {name: value for name, value in variables.items() if name.startswith(_READ_EARLY)}
    # It may differ in each round, and is read later.
    early.pop("JAX_COORDINATOR_ADDRESS", None)
    return python, wanted.is_torch, wanted.preload, options.thread_limit(wanted), early


def _import(wanted: argparse.Namespace, preloaded: set[str]) -> str | None:
    """Notes the packages that ``--preload`` brings. Says why a fork would not be safe after that, if so."""
    before, framework = _open_files(), _TORCH if wanted.is_torch else _JAX
    for module in [*framework, *filter(None, wanted.preload.split(","))]:
        modules, variables = set(sys.modules), dict(os.environ)
        try:
            importlib.import_module(module.strip())
        except Exception as error:
            return f"{module} cannot be imported ahead: {error!r}"
        if module not in framework:
            preloaded.update(name.partition(".")[0] for name in sys.modules.keys() - modules)
            if changed := jax_options.changed_since(variables):
                return f"importing {module} changes {changed[0]}, which JAX may have read already"
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            return f"importing {module} initialises CUDA"
        if opened := sorted(name for name in _open_files() - before if name.startswith(("/dev/", "socket:"))):
            return f"importing {module} leaves {opened[0]} open"
        if _has_threads():
            return f"importing {module} starts a thread"
    _keep_operators_at_exit()
    # The collector would write to every object, and so have each worker copy it.
    gc.freeze()
    return None


def _keep_operators_at_exit() -> None:
    """torch would unregister each from the worker's own memory, which is a fifth of a restart."""
    for finalizer in (it for it in gc.get_objects() if type(it) is weakref.finalize):
        if (call := finalizer.peek()) and getattr(call[1], "__module__", None) == "torch.library":
            finalizer.atexit = False


def _open_files() -> set[str]:
    names = set()
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            names.add(os.readlink(link))
    return names - {os.devnull, "/dev/urandom"}


def _has_threads() -> bool:
    if threading.active_count() > 1:
        return True
    # A pool that is ready for a fork, as OpenBLAS's is, ends its threads at one.
    if (pid := os.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return len(os.listdir("/proc/self/task")) > 1


def _rename(name: str) -> None:
    Path("/proc/self/comm").write_text(name)


def _complain(wanted: argparse.Namespace, why: str) -> None:
    print(f"{wanted.program}: starting cold, as {why}", file=sys.stderr)

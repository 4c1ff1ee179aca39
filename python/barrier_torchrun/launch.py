"""One round on one node: its workers, and on the first node their store."""

from __future__ import annotations

import argparse
import contextlib
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from . import FAILURE_LINK, PASSED_ON, STOPPING
from .listening import until_listening
from .options import thread_limit

# torchrun's seconds: from a failure until SIGKILL, for the first node to come, and for the others to end.
_GRACE, _JOIN, _LEAVE = 30, 900, 300
_DONE = "barrier-torchrun/done"

Start = Callable[[dict[str, str]], int]


def run(options: argparse.Namespace, fork: Start | None, launcher: socket.socket | None = None) -> int:
    """Returns the exit code. ``fork`` starts a worker, and ``launcher`` passes signals on."""
    if not options.is_torch and not fork:
        os.execv(sys.executable, _command(options))
    if options.node_rank > 0 and (number := _await_store(options, launcher)):
        return 128 + number
    listener = _listen(options) if options.is_torch and options.node_rank == 0 else None

    # A signal must not end this process between two workers.
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    count = _count(options.nproc_per_node)
    start = fork or (lambda variables: _spawn(options, variables))
    workers = {start(_variables(options, local, count)): local for local in range(count)}
    # barrier-jax stands in for the script's own process, which would have been killed.
    signals = _Signals(launcher, signal.SIGTERM if options.is_torch else signal.SIGKILL)
    # After the forks, as it has a thread. Until then the workers' connections wait.
    store = listener and _store(options, is_master=True, master_listen_fd=listener.detach())
    code = _watch(options, workers, signals)
    if code == 0 and options.nnodes > 1:
        code = _leave(store, options, signals)
    # Its socket is about to close.
    signal.set_wakeup_fd(-1)
    return code


class _Signals:
    """Those that this process gets, those that its launcher passes on, and one if that is killed."""

    def __init__(self, launcher: socket.socket | None, when_killed: int) -> None:
        self._when_killed = when_killed
        self._own, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._sources = [self._own, *filter(None, [launcher])]
        signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        for number in (*PASSED_ON, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)

    def wait(self, seconds: float | None) -> list[int]:
        found: list[int] = []
        for source in select.select(self._sources, [], [], seconds)[0]:
            if not (numbers := source.recv(64)):
                self._sources.remove(source)
            found += numbers or [self._when_killed]
        return [number for number in found if number != signal.SIGCHLD]


def _watch(options: argparse.Namespace, workers: dict[int, int], signals: _Signals) -> int:
    code, is_terminated, kill_at = 0, False, None

    def send(number: int) -> None:
        nonlocal is_terminated
        # The agent may send it both to the launcher and to this process.
        if number != signal.SIGTERM or not is_terminated:
            for pid in workers:
                os.kill(pid, number)
        is_terminated |= number == signal.SIGTERM

    while True:
        for pid in list(workers):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if not ended:
                continue
            local, result = workers.pop(pid), os.waitstatus_to_exitcode(status)
            if result and not code:
                code, kill_at = result if result > 0 else 128 - result, time.monotonic() + _GRACE
                _note_failure(code)
                how = f"exited with code {result}" if result > 0 else f"was ended by signal {-result}"
                if options.is_torch:
                    print(f"{options.program}: the worker of local rank {local} {how}", file=sys.stderr)
                send(signal.SIGTERM)
        if not workers:
            return code
        if kill_at is not None and time.monotonic() >= kill_at:
            kill_at = None
            send(signal.SIGKILL)
        for number in signals.wait(kill_at and max(0, kill_at - time.monotonic())):
            # As under torchrun, workers that were asked to stop have not finished, whatever they exit with.
            if options.is_torch and number in STOPPING:
                code = code or 128 + number
            send(number)


def _note_failure(code: int) -> None:
    """Tells the agent when a worker failed, as peers may end before this node has."""
    with contextlib.suppress(OSError):
        os.symlink(f"{code} {time.time_ns()}", FAILURE_LINK)


def _leave(store: Any, options: argparse.Namespace, signals: _Signals) -> int:
    """The store must outlast the other nodes' workers."""
    deadline = time.monotonic() + _LEAVE
    with contextlib.suppress(RuntimeError):
        store = store or _store(options)
        store.add(_DONE, 1)
        while options.node_rank == 0 and store.add(_DONE, 0) < options.nnodes and time.monotonic() < deadline:
            if numbers := [number for number in signals.wait(0.02) if number in STOPPING]:
                return 128 + numbers[0]
    return 0


def _listen(options: argparse.Namespace) -> socket.socket:
    has_both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_both else socket.AF_INET
    listener = socket.create_server(
        ("", options.master_port), family=family, backlog=4096, dualstack_ipv6=has_both
    )
    options.master_port = listener.getsockname()[1]
    return listener


def _await_store(options: argparse.Namespace, launcher: socket.socket | None) -> int:
    """torch would back off for half a second. Returns the signal that ends the wait, if any does."""
    for pause in until_listening(options.master_addr, options.master_port, _JOIN):
        for source in select.select([launcher] if launcher else [], [], [], pause)[0]:
            if (number := (source.recv(1) or [signal.SIGTERM])[0]) in STOPPING:
                return number
    return 0


def _store(options: argparse.Namespace, **more: Any) -> Any:
    from torch.distributed import TCPStore

    return TCPStore(
        options.master_addr,
        options.master_port,
        timeout=timedelta(seconds=_LEAVE),
        wait_for_workers=False,
        **more,
    )


def _count(wanted: str) -> int:
    if wanted.isdecimal():
        return int(wanted)
    devices = 0
    if wanted != "cpu":
        # Counting may initialise CUDA, so a child does it.
        if (pid := os.fork()) == 0:
            try:
                import torch

                devices = torch.cuda.device_count()
            finally:
                os._exit(devices)
        devices = max(0, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    if wanted == "gpu" and not devices:
        raise RuntimeError("--nproc-per-node=gpu finds no GPU: give a number, or auto")
    return devices or os.cpu_count() or 1


def _variables(options: argparse.Namespace, local: int, count: int) -> dict[str, str]:
    if not options.is_torch:
        return dict(os.environ)
    rank, size = options.node_rank * count + local, options.nnodes * count
    ours = {
        "LOCAL_RANK": local,
        "RANK": rank,
        "GROUP_RANK": options.node_rank,
        "ROLE_RANK": rank,
        "ROLE_NAME": options.role,
        "LOCAL_WORLD_SIZE": count,
        "WORLD_SIZE": size,
        "GROUP_WORLD_SIZE": options.nnodes,
        "ROLE_WORLD_SIZE": size,
        "MASTER_ADDR": options.master_addr,
        "MASTER_PORT": options.master_port,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
        "TORCHELASTIC_RUN_ID": options.rdzv_id,
        "TORCHELASTIC_USE_AGENT_STORE": True,
    }
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1", **thread_limit(options)}
    return {**defaults, **os.environ, **{name: str(value) for name, value in ours.items()}}


def _spawn(options: argparse.Namespace, variables: dict[str, str]) -> int:
    return os.posix_spawn(sys.executable, _command(options), variables, setsigmask=(), setpgroup=0)


def _command(options: argparse.Namespace) -> list[str]:
    return [sys.executable, "-u", *["-m"] * options.module, options.script, *options.arguments]

"""One JAX world for all of a JobSet's Jobs. JAX's own detection sees only one of them."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Any

import jax
from barrier_torchrun.listening import until_listening
from barrier_torchrun.worker import fail

from . import _versions, info, wait

_PORT = 8476


def initialize(*, timeout: float | None = None, **options: Any) -> None:
    """Call ``jax.distributed.initialize`` with this process's rank, the size and rank 0's address.

    The ranks meet first, so that a slow import does not count against JAX's own timeout.

    Args:
        timeout: The longest wait for that meeting, in seconds.
        options: Passed on to JAX. They win over what is worked out here.
    """
    otherwise = "pass BARRIER_SIZE and BARRIER_RANK to jax.distributed.initialize"
    _versions.require("JAX", jax.__version__, _versions.JAX, "jobset_barrier.jax.initialize", otherwise)
    place = info()
    host = f"[{place.rank0_address}]" if ":" in place.rank0_address else place.rank0_address
    arguments: dict[str, Any] = {
        "coordinator_address": os.environ.get("JAX_COORDINATOR_ADDRESS") or f"{host}:{_PORT}",
        "num_processes": place.size,
        "process_id": place.rank,
        "cluster_detection_method": "deactivate",
    }
    # Processes that share a pod must not each take all of its devices.
    if place.local_size > 1 and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        arguments["local_device_ids"] = [place.local_rank]
    wait("jobset_barrier.jax.initialize", timeout=timeout)
    arguments.update(options)
    if arguments["process_id"] != 0:
        _await_listener(str(arguments["coordinator_address"]))
    jax.distributed.initialize(**arguments)
    # An agent sets this if it restarts in place.
    if "BARRIER_WARM_SOCKET" in os.environ:
        _fail_without_peers()


def _await_listener(address: str) -> None:
    """For a moment only. JAX would back off for a second if it came before rank 0."""
    host, _, port = address.rpartition(":")
    with contextlib.suppress(TimeoutError, ValueError):
        for pause in until_listening(host.strip("[]"), int(port), 1):
            time.sleep(pause)


def _fail_without_peers() -> None:
    """At exit JAX waits five minutes for its peers, which after an exception are waiting in a collective.

    After ``sys.exit`` it still does. They may be saving, and would be ended along with rank 0's service.
    """
    report = sys.excepthook

    def end(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        report(kind, error, traceback)
        # A script may also call the hook, to log an error that it has handled.
        if issubclass(kind, Exception) and error is getattr(sys, "last_value", None):
            vars(sys.modules[jax.distributed.shutdown.__module__])["shutdown"] = lambda: None
            fail(1)

    sys.excepthook = end

"""Named barriers for the processes of a JobSet.

>>> import jobset_barrier
>>> jobset_barrier.wait("imports-done")  # doctest: +SKIP

In a JobSet's pod, or under ``barrier-agent exec``, nothing needs to be configured.
"""

from __future__ import annotations

import contextlib
import importlib
import os
from dataclasses import dataclass
from datetime import timedelta
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from . import _process
from ._errors import (
    BarrierError,
    BarrierTimeoutError,
    BrokenBarrierError,
    ConfigurationError,
    UnreachableError,
)

if TYPE_CHECKING:
    from . import jax as jax

__all__ = [
    "BarrierError",
    "BarrierTimeoutError",
    "BrokenBarrierError",
    "ConfigurationError",
    "Info",
    "UnreachableError",
    "connect",
    "info",
    "progress",
    "wait",
]


@dataclass(frozen=True)
class Info:
    """A process's place. ``rank`` and ``size`` take every pod to run as many ranks as this one."""

    rank: int
    """This process among all of its group, from 0."""
    size: int
    local_rank: int
    """This process among those of its pod, from 0."""
    local_size: int
    seat: int
    """Its pod among all of the group: ``BARRIER_RANK``."""
    seats: int
    slice: int
    """Its Job among those of the group."""
    slices: int
    round: int
    leader: str
    """The address of the JobSet's ``spec.coordinator``, or else of rank 0."""
    rank0_address: str


def info() -> Info:
    """Return this process's place. Once the gang is released, that needs no coordinator."""
    return Info(**_process.setup().info())


def connect() -> None:
    """Take this process's rank now, so that its peers learn if it dies before its first ``wait``."""
    _process.rank()


def progress() -> None:
    """Tell the agent that this process is getting on, so that ``progress-timeout`` starts afresh.

    It costs one system call, and does nothing without that setting.
    """
    if path := os.environ.get("BARRIER_PROGRESS_FILE"):
        # A report must never be what ends a run.
        with contextlib.suppress(OSError):
            os.utime(path)


def wait(
    name: str,
    *,
    timeout: float | timedelta | None = None,
    scope: Literal["gang", "slice"] = "gang",
    value: bytes = b"",
) -> bytes:
    """Block until every rank has called this, and return the first rank's ``value``.

    A name can be used again: each rank's nth call meets the others' nth. Other threads run
    meanwhile, and Ctrl-C interrupts it.

    Args:
        name: 1 to 253 bytes.
        timeout: In seconds. The first to run out fails this meeting for all.
        scope: ``"slice"`` waits only for the ranks of this one's Job.
        value: At most 4,096 bytes.

    Raises:
        BarrierTimeoutError: Some ranks did not come in time.
        BrokenBarrierError: A rank is gone.
        UnreachableError: There is a timeout, and no coordinator answered by then.
        ConfigurationError: An argument or the environment is wrong.
    """
    if scope not in ("gang", "slice"):
        raise ConfigurationError(f'scope must be "gang" or "slice", not {scope!r}')
    if not isinstance(value, (bytes, bytearray, memoryview)):
        raise TypeError(f"value must be bytes, not {type(value).__name__}: encode it")
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if seconds is not None and not seconds > 0:
        raise ConfigurationError(f"timeout must be above zero, or None for no limit, not {timeout!r}")
    return _process.rank().wait(name, scope == "slice", bytes(value), seconds)


def __getattr__(name: str) -> ModuleType:
    if name == "jax":
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""This process's place and its connection, each made when first needed."""

from __future__ import annotations

import contextlib
import os
import threading

from . import _native

_lock = threading.RLock()
_setup: _native.Setup | None = None
_rank: _native.Rank | None = None


def environment() -> dict[str, str]:
    """The variables that the client reads. Any other may hold bytes that are not text."""
    prefixes = ("BARRIER_", "LOCAL_", "TORCHELASTIC_RESTART_COUNT")
    ours = ((name, value) for name, value in os.environ.items() if name.startswith(prefixes))
    return {name: value.encode(errors="replace").decode() for name, value in ours if name.isascii()}


def setup() -> _native.Setup:
    global _setup
    with _lock:
        if _setup is None:
            _setup = _native.Setup(environment())
            # A child may take a local rank of its own, but must not join the gang a second time.
            os.environ.update(_setup.variables())
        return _setup


def rank() -> _native.Rank:
    global _rank
    with _lock:
        if _rank is None:
            _rank = setup().connect()
        return _rank


def _forget_parent() -> None:
    global _lock, _setup, _rank
    if _rank is not None:
        # Left open, the socket would hide the parent's death from its peers.
        if (descriptor := _rank.descriptor()) is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        # Its thread did not come along, so it must never be dropped, even at exit.
        _rank.abandon()
    _lock, _setup, _rank = threading.RLock(), None, None


os.register_at_fork(after_in_child=_forget_parent)

"""Waits for rank 0 to listen, with shorter pauses than torch and JAX would make."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Iterator


def until_listening(host: str, port: int, seconds: float) -> Iterator[float]:
    """Yields the pause to make after each try that fails."""
    started = time.monotonic()
    while (waited := time.monotonic() - started) < seconds:
        with contextlib.suppress(OSError), socket.create_connection((host, port), 1):
            return
        yield min(0.002 + waited / 10, 0.5)
    raise TimeoutError(f"nothing listens at {host}:{port}: see the log of node rank 0")

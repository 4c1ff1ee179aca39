"""``barrier-torchrun``: torchrun, with workers forked from an interpreter that has imported torch.

``barrier-jax`` does the same for one process of JAX.

That interpreter outlasts the round. Each round starts only this file anew, so it imports next to nothing.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import sys

# The interpreter's answers to a request.
RUNNING, STALE, UNSAFE = b"r", b"s", b"u"
# As the first argument, it tells the two programs apart.
JAX = "--barrier-jax"
FAILURE_LINK = os.environ.get("BARRIER_FAILURE_LINK", "")
STOPPING = [getattr(_signal, f"SIG{name}") for name in ("TERM", "INT", "HUP", "QUIT")]
PASSED_ON = [
    *STOPPING,
    *(getattr(_signal, f"SIG{name}") for name in ("USR1", "USR2", "ALRM", "WINCH", "CONT")),
]


def main() -> int:
    try:  # noqa: SIM105 - contextlib takes milliseconds to import
        # A wrapper has got over an earlier launcher's failure.
        os.unlink(FAILURE_LINK)
    except OSError:
        pass
    # An agent sets this if it restarts in place, and leaves the interpreter alone.
    path = os.environ.get("BARRIER_WARM_SOCKET")
    if path:
        code = _run_warm(path)
        if code is not None:
            return code
    from . import launch, options

    return launch.run(options.parse(sys.argv[1:], os.environ), None)


def main_jax() -> int:
    sys.argv.insert(1, JAX)
    return main()


def _run_warm(path: str) -> int | None:
    """``None`` if the round must start cold."""
    connection, answer = _ask(path)
    if answer != RUNNING:
        from . import interpreter

        if not interpreter.start(path):
            return None
        connection, answer = _ask(path)
        if answer != RUNNING:
            return None
    for number in PASSED_ON:
        _signal.signal(number, lambda number, _: _pass_on(connection, number))
    code = connection.recv(1)
    # With no code, it was killed.
    return code[0] if code else 137


def _ask(path: str) -> tuple[_socket.socket, bytes]:
    connection = _socket.socket(_socket.AF_UNIX)
    request = marshal.dumps((sys.executable, sys.argv[1:], dict(os.environ), os.getcwd()))
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    try:
        # In a shared directory, another user could have put a socket there to be sent the variables.
        if os.lstat(path).st_uid != os.geteuid():
            return connection, b""
        connection.connect(path)
        size = len(request).to_bytes(4, "big")
        connection.sendmsg([size], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        connection.sendall(request)
        return connection, connection.recv(1)
    except OSError:
        return connection, b""


def _pass_on(connection: _socket.socket, number: int) -> None:
    try:  # noqa: SIM105 - contextlib takes milliseconds to import
        connection.send(bytes([number]))
    except OSError:
        pass

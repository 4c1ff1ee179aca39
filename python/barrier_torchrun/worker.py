"""Makes a fork of the warm interpreter into what ``python script.py`` would be."""

from __future__ import annotations

import argparse
import atexit
import builtins
import contextlib
import ctypes
import gc
import io
import os
import pkgutil
import runpy
import signal
import sys
import threading
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from . import jax_options

# The interpreter's first variable. A worker writes its ranks over it, where the agent looks for them.
ROOM = {"BARRIER_WARM": " " * 40}


class Forked(BaseException):
    """Takes a new worker out of the launcher's frames, so that it ends as any Python process does."""


def fork(variables: dict[str, str]) -> int:
    if pid := os.fork():
        return pid
    os.setsid()
    set_variables(variables)
    raise Forked


def set_variables(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in variables.items() if os.environ.get(name) != value})


def run(options: argparse.Namespace, preloaded: set[str]) -> None:
    local, rank = (
        (os.environ["LOCAL_RANK"], os.environ["RANK"])
        if options.is_torch
        else (0, os.environ["BARRIER_RANK"])
    )
    ranks = f"LOCAL_RANK={local}\0RANK={rank}\0"
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        # Field 50 is where the variables start. The process's name, in field 2, may hold spaces.
        memory.seek(int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47]))
        memory.write(ranks.encode())
    # Python's own `random` does this by itself.
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if "jax" in sys.modules:
        jax_options.read_at_import(preloaded)
    try:
        _run_as_main(options)
    except SystemExit as ended:
        if not isinstance(ended.code, int) or ended.code == 0:
            raise
        fail(ended.code)
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.last_value = error
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        fail(1)


def _run_as_main(options: argparse.Namespace) -> None:
    """Under runpy.run_path it would stop being that before its threads and ``atexit`` functions have run."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv, path = [options.script, *options.arguments], os.path.join(os.getcwd(), options.script)
    if options.module or pkgutil.get_importer(path):
        sys.path.insert(0, os.getcwd() if options.module else path)
        runpy._run_module_as_main(options.script if options.module else "__main__", options.module)  # type: ignore[attr-defined]
        return
    sys.path.insert(0, str(Path(path).resolve().parent))
    main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        print(f"{options.program}: can't open file {path!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)
    exec(
        pkgutil.read_code(io.BytesIO(source)) or compile(source, path, "exec", dont_inherit=True), vars(main)
    )


def fail(code: int) -> NoReturn:
    """Ends as Python would, but for taking the modules apart, which would be most of a restart."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    files = [it for it in gc.get_objects() if io.IOBase in type(it).__mro__ or type(it).__module__ == "_io"]
    plain = [it for it in files if type(it).__module__ == "_io"]
    # A file such as gzip's is written to by one plain file, and writes to another as it closes.
    for file in [*plain, *(it for it in files if type(it).__module__ != "_io"), *plain]:
        with contextlib.suppress(Exception):
            # A reader may be locked by a thread that waits for data.
            if file.writable():
                (file.flush if type(file).__module__ == "_io" else file.close)()
    ctypes.CDLL(None).fflush(None)
    os._exit(code)

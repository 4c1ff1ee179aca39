"""JAX reads its options from variables as it is imported, and many scripts set some just before that."""

from __future__ import annotations

import builtins
import importlib
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

_TRUTHS = {
    **dict.fromkeys(("y", "yes", "t", "true", "on", "1"), True),
    **dict.fromkeys(("n", "no", "f", "false", "off", "0"), False),
}


def changed_since(before: Mapping[str, str]) -> list[str]:
    """The variables of JAX's options that have been set, changed or removed."""
    names = [option.upper() for option in sys.modules["jax"].config.meta] if "jax" in sys.modules else []
    return [name for name in names if before.get(name) != os.environ.get(name)]


def read_at_import(preloaded: set[str]) -> None:
    """Makes JAX look as if it were not imported yet, until the script imports it.

    Any of the ``preloaded`` packages might have imported it, so the variables apply at their imports too.
    """
    real_import, real_import_module = builtins.__import__, importlib.import_module
    jax, before, watched = sys.modules.pop("jax"), dict(os.environ), {"jax", *preloaded}

    def notice(name: str) -> None:
        if (package := name.partition(".")[0]) not in watched:
            return
        sys.modules["jax"] = jax
        if package == "jax":
            watched.clear()
            if builtins.__import__ is watch_import:
                builtins.__import__ = real_import
            if importlib.import_module is watch_import_module:
                importlib.import_module = real_import_module
        for variable in changed_since(before):
            if (text := os.environ.get(variable)) is None:
                del before[variable]
            else:
                before[variable] = text
            _apply(jax, variable.lower(), text)

    def watch_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if level == 0:
            notice(name)
        return real_import(name, globals, locals, fromlist, level)

    def watch_import_module(name: str, package: str | None = None) -> ModuleType:
        notice(name)
        return real_import_module(name, package)

    builtins.__import__, importlib.import_module = watch_import, watch_import_module


def _apply(jax: ModuleType, option: str, text: str | None) -> None:
    kind, _, details = jax.config.meta[option]
    if text is None:
        value = _default(option)
    elif kind is not bool:
        value = (kind if kind in (int, float) else details.get("enum_class", str))(text)
    elif (value := _TRUTHS.get(text.lower())) is None:
        raise ValueError(f"{option.upper()} must be true or false, not {text!r}")
    jax.config.update(option, value)


def _default(option: str) -> Any:
    """JAX keeps no default that a variable has replaced, so a new interpreter is asked."""
    code = f"import jax, pickle, sys; pickle.dump(jax.config.values[{option!r}], sys.stdout.buffer)"
    return pickle.loads(subprocess.check_output([sys.executable, "-c", code]))

"""JAX reads its options from variables as it is imported, and many scripts set some just before that."""

from __future__ import annotations

import builtins
import os
import sys
from typing import Any

_TRUTHS = {
    **dict.fromkeys(("y", "yes", "t", "true", "on", "1"), True),
    **dict.fromkeys(("n", "no", "f", "false", "off", "0"), False),
}


def read_at_import() -> None:
    """Has the script's first import of JAX apply the variables that it has changed by then."""
    real, before, is_done = builtins.__import__, dict(os.environ), False

    def watch(name: str, *more: Any, **named: Any) -> Any:
        nonlocal is_done
        if not is_done and name.partition(".")[0] == "jax":
            is_done = True
            if builtins.__import__ is watch:
                builtins.__import__ = real
            _apply({name: text for name, text in os.environ.items() if before.get(name) != text})
        return real(name, *more, **named)

    builtins.__import__ = watch


def _apply(changed: dict[str, str]) -> None:
    config = sys.modules["jax"].config
    for option, (kind, _, details) in list(config.meta.items()):
        if (text := changed.get(option.upper())) is None:
            continue
        if kind is bool and text.lower() not in _TRUTHS:
            raise ValueError(f"{option.upper()} must be true or false, not {text!r}")
        parse = kind if kind in (int, float) else details.get("enum_class", str)
        config.update(option, _TRUTHS[text.lower()] if kind is bool else parse(text))

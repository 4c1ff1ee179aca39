"""The entry point of ``torchrun --rdzv-backend=jobset-barrier``.

torch loads it while torch's own rendezvous package is half imported, so it imports nothing yet.
"""

from __future__ import annotations

from typing import Any, Callable


def plug_in() -> Callable[[Any], Any]:
    def create(parameters: Any) -> Any:
        import torch

        from . import _versions

        otherwise = "use the setting framework: torch"
        _versions.require("torch", torch.__version__, _versions.TORCH, "this rendezvous backend", otherwise)

        from ._rendezvous import Handler

        return Handler(parameters)

    return create

"""The oldest releases of the frameworks that this package works with."""

from __future__ import annotations

import re

from ._errors import ConfigurationError

TORCH = (2, 6)
JAX = (0, 4, 36)


def require(package: str, installed: str, oldest: tuple[int, ...], feature: str, otherwise: str) -> None:
    if tuple(int(number) for number in re.findall(r"\d+", installed)[: len(oldest)]) < oldest:
        needed = ".".join(map(str, oldest))
        raise ConfigurationError(
            f"{feature} needs {package} {needed} or later, and {installed} is installed: "
            f"upgrade it, or {otherwise}"
        )

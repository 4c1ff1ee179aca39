class BarrierError(Exception):
    """The base of this package's errors."""


class BarrierTimeoutError(BarrierError, TimeoutError):
    """Some ranks did not come in time. The message names them."""


class BrokenBarrierError(BarrierError):
    """A rank is gone, or this process's round is over. The message says which."""


class UnreachableError(BarrierError, ConnectionError):
    """No coordinator answered by the timeout."""


class ConfigurationError(BarrierError, ValueError):
    """An argument, a variable or a credential is wrong."""

"""A torchrun rendezvous of a fixed size, with a fresh store for each round."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from datetime import timedelta

from torch.distributed import DistError, PrefixStore, TCPStore
from torch.distributed.elastic import rendezvous

from . import BarrierError, BarrierTimeoutError, ConfigurationError, Info, UnreachableError, _native, _process

_PORT = 7600
_PATIENCE_SECONDS = 600
_POLL_SECONDS = 1.0
_RESTARTING = "jobset-barrier/restarting"


class Handler(rendezvous.RendezvousHandler):
    """A pod is released only once, so its rounds are named barriers. Elsewhere each is a join."""

    def __init__(self, parameters: rendezvous.RendezvousParameters) -> None:
        if parameters.min_nodes != parameters.max_nodes:
            raise ConfigurationError("jobset-barrier starts all nodes or none: give --nnodes one number")
        self._parameters = parameters
        self._timeout = parameters.get_as_int("join_timeout")
        self._seat = self._standalone_seat(parameters)
        self._rank: _native.Rank | None = None
        self._store: TCPStore | None = None
        self._rounds = 0
        self._next_poll = 0.0
        self._closed = False

    def next_rendezvous(self) -> rendezvous.RendezvousInfo:
        if self._closed:
            raise rendezvous.RendezvousClosedError
        self._tell_peers_to_restart()
        if self._rounds:
            # A peer that has given up would never come.
            self._timeout = self._timeout or _PATIENCE_SECONDS
        try:
            place, self._store = self._meet()
        except BarrierTimeoutError as error:
            raise rendezvous.RendezvousTimeoutError(str(error)) from error
        except UnreachableError as error:
            raise rendezvous.RendezvousConnectionError(str(error)) from error
        except BarrierError as error:
            raise rendezvous.RendezvousError(str(error)) from error
        master = rendezvous.RendezvousStoreInfo(place.rank0_address, self._store.port)
        return rendezvous.RendezvousInfo(
            PrefixStore("torchrun", self._store), place.seat, place.seats, master
        )

    @property
    def use_agent_store(self) -> bool:
        return True

    def num_nodes_waiting(self) -> int:
        """Above zero once another node has gone on to the next round, which restarts this one's workers."""
        if self._store is None or time.monotonic() < self._next_poll:
            return 0
        self._next_poll = time.monotonic() + _POLL_SECONDS
        try:
            return int(self._store.add(_RESTARTING, 0))
        except DistError:
            # Rank 0's node has finished or died. The workers will find out which.
            self._store = None
            return 0

    def get_backend(self) -> str:
        return "jobset-barrier"

    def get_run_id(self) -> str:
        return str(self._parameters.run_id)

    def is_closed(self) -> bool:
        return self._closed

    def set_closed(self) -> None:
        self._closed = True

    def shutdown(self) -> bool:
        self._closed, self._rank = True, None
        return True

    def _tell_peers_to_restart(self) -> None:
        if self._store is not None:
            with contextlib.suppress(DistError):
                self._store.add(_RESTARTING, 1)

    def _meet(self) -> tuple[Info, TCPStore]:
        environment = {**_process.environment(), "BARRIER_LOCAL_RANK": "0", "BARRIER_LOCAL_SIZE": "1"}
        environment["BARRIER_RESTART"] = "torchrun"
        if self._seat:
            environment.pop("BARRIER_ROUND", None)
            environment.update(self._seat)
            if self._timeout:
                environment["BARRIER_TIMEOUT"] = f"{self._timeout}s"
        setup = _native.Setup(environment)
        place = Info(**setup.info())
        if self._parameters.max_nodes not in (1, place.seats):
            raise ConfigurationError(
                f"--nnodes is {self._parameters.max_nodes}, but the gang has {place.seats}"
            )
        if self._seat or self._rank is None:
            self._rank = setup.connect()

        patience = timedelta(seconds=self._timeout or _PATIENCE_SECONDS)
        store = None
        if place.seat == 0:
            store = TCPStore(place.rank0_address, 0, is_master=True, wait_for_workers=False, timeout=patience)
        offer = str(store.port if store else 0).encode()
        port = int(self._rank.wait("rendezvous", False, offer, self._timeout or None))

        # The workers inherit these, so their named barriers are of this round alone.
        self._rounds += 1
        os.environ.update(self._seat)
        os.environ.update(setup.variables())
        os.environ["BARRIER_RESTART"] = "0" if self._seat else f"rendezvous-{self._rounds}"
        return place, store or TCPStore(place.rank0_address, port, timeout=patience)

    @staticmethod
    def _standalone_seat(parameters: rendezvous.RendezvousParameters) -> dict[str, str]:
        """Empty in a pod."""
        server = os.environ.get("BARRIER_SERVER", "")
        if parameters.endpoint:
            host, port = rendezvous.utils.parse_rendezvous_endpoint(parameters.endpoint, _PORT)
            server = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        elif os.path.isdir("/run/jobset-barrier-config"):
            return {}
        if not server:
            raise ConfigurationError("outside a JobSet's pod, pass --rdzv-endpoint or set BARRIER_SERVER")
        # "none" is torchrun's default.
        gang = parameters.run_id if parameters.run_id != "none" else os.environ.get("BARRIER_GANG")
        if not gang:
            raise ConfigurationError("pass --rdzv-id with a name that this job's nodes share")
        size = parameters.max_nodes if parameters.max_nodes > 1 else os.environ.get("BARRIER_SIZE", 1)
        return {
            "BARRIER_SERVER": server,
            "BARRIER_GANG": gang,
            "BARRIER_MEMBER": os.environ.get("BARRIER_MEMBER") or f"{socket.gethostname()}-{os.getpid()}",
            "BARRIER_SIZE": str(size),
        }

"""The flags of torchrun that apply here, each also as its ``PET_`` variable."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence

from . import JAX

_DEFAULTS = {
    "nnodes": "1",
    "nproc-per-node": "1",
    "node-rank": "0",
    "master-addr": "127.0.0.1",
    "master-port": "29500",
    "rdzv-backend": "static",
    "rdzv-endpoint": "",
    "rdzv-id": "none",
    "max-restarts": "0",
    "role": "default",
    "preload": "",
}
_REFUSED = [
    "rdzv-conf",
    "monitor-interval",
    "start-method",
    "event-log-handler",
    "log-dir",
    "redirects",
    "tee",
    "local-ranks-filter",
    "local-addr",
    "logs-specs",
    "numa-binding",
    "signals-to-handle",
    "no-python",
    "run-path",
]


def parse(arguments: Sequence[str], variables: Mapping[str, str]) -> argparse.Namespace:
    """Exits with the reason if they cannot be followed."""
    if arguments and arguments[0] == JAX:
        parser = _parser("barrier-jax")
        parser.add_argument("--preload", default="", help="more modules to import ahead, with commas between")
        parser.add_argument("-u", action="store_true", help="changes nothing, as output is never buffered")
        parser.set_defaults(is_torch=False, nnodes=1, node_rank=0, nproc_per_node="1")
        return parser.parse_args(arguments[1:])
    parser = _parser("barrier-torchrun")

    def variable(flag: str) -> str | None:
        return variables.get("PET_" + flag.upper().replace("-", "_"))

    def refuse(flag: str) -> None:
        parser.error(f"{flag} is not supported: leave it out, or use torchrun")

    for flag, default in _DEFAULTS.items():
        kind = int if flag in ("node-rank", "master-port", "max-restarts") else str
        names = dict.fromkeys([f"--{flag}", "--" + flag.replace("-", "_")])
        parser.add_argument(*names, type=kind, default=variable(flag) or default)
    parser.add_argument("--standalone", action="store_true", default=variable("standalone") == "1")
    parser.set_defaults(is_torch=True, module=variable("module") == "1")
    options, unknown = parser.parse_known_args(arguments)

    for flag in unknown:
        refuse(flag.split("=")[0])
    for flag in _REFUSED:
        if variable(flag):
            refuse(f"--{flag}, which a PET_ variable sets,")
    if options.max_restarts:
        parser.error("--max-restarts is not supported: the agent restarts, so set restart-limit")
    if options.rdzv_backend != "static":
        parser.error(
            f"--rdzv-backend={options.rdzv_backend} is not supported: "
            "leave out the --rdzv flags, and set framework to torch"
        )
    sizes = set(options.nnodes.split(":"))
    options.nnodes = sizes.pop()
    if sizes or not options.nnodes.isdecimal() or not 0 <= options.node_rank < int(options.nnodes):
        parser.error("--nnodes must be one number, above --node-rank")
    if (
        options.nproc_per_node not in ("auto", "cpu", "gpu")
        and not options.nproc_per_node.lstrip("0").isdecimal()
    ):
        parser.error("--nproc-per-node must be a number above 0, or auto, cpu or gpu")
    if options.rdzv_endpoint:
        host, colon, port = options.rdzv_endpoint.rpartition(":")
        if not (colon and port.isdecimal()):
            parser.error("--rdzv-endpoint must be HOST:PORT")
        options.master_addr, options.master_port = host.strip("[]"), int(port)
    options.nnodes = int(options.nnodes)
    if options.standalone:
        options.nnodes, options.node_rank, options.master_addr, options.master_port = 1, 0, "localhost", 0
    return options


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, allow_abbrev=False)
    parser.add_argument("-m", "--module", action="store_true", help="the script is a module's name")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    parser.set_defaults(program=program)
    return parser


def thread_limit(options: argparse.Namespace) -> dict[str, str]:
    """torchrun's default. It must be set before torch is imported."""
    return {} if options.nproc_per_node == "1" else {"OMP_NUM_THREADS": "1"}

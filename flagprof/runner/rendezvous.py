"""Where a job's torchruns meet."""

from __future__ import annotations

import random
import socket
from collections.abc import Mapping
from typing import Any

from flagprof.runner.hosts import Cluster, Transport

STATIC = "static"
"""The only one of torchrun's rendezvous backends under which ranks follow the order of the hosts."""
_C10D = "c10d"
_TORCHRUNS_DEFAULT_PORT = 29500
_ANY_FREE_PORT = 0
_PORTS_TO_TRY = range(20000, 29000)
"""These lie below the ports that a kernel hands out."""


def rendezvous_options(runner: Mapping[str, Any], cluster: Cluster) -> dict[str, Any]:
    """torchrun's options, before those that the user gave for it are laid over them."""
    if len(cluster.hosts) == 1:
        return _on_one_node(runner)
    return _across_nodes(runner, cluster)


def _on_one_node(runner: Mapping[str, Any]) -> dict[str, Any]:
    backend = runner.get("rdzv_backend", _C10D)
    if runner.get("master_port"):
        port = runner["master_port"]
    elif backend == _C10D:
        port = _ANY_FREE_PORT  # So that two jobs can share a machine.
    else:
        port = _free_port()
    return {"rdzv_backend": backend, "rdzv_endpoint": f"localhost:{port}", "local_addr": "127.0.0.1"}


def _across_nodes(runner: Mapping[str, Any], cluster: Cluster) -> dict[str, Any]:
    _user, _, first_host = cluster.hosts[0].name.rpartition("@")
    address = runner.get("master_addr") or first_host
    if runner.get("master_port"):
        port = runner["master_port"]
    elif cluster.transport is Transport.LOCAL:
        port = _TORCHRUNS_DEFAULT_PORT  # Nodes that are started by hand have to come to the same port.
    else:
        port = _free_port()
    return {"rdzv_backend": runner.get("rdzv_backend", STATIC), "rdzv_endpoint": f"{address}:{port}"}


def _free_port() -> int:
    """A port that is free here, and so very likely on the first node too."""
    while True:
        port = random.choice(_PORTS_TO_TRY)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port

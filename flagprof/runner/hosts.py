"""Which machines a job runs on: a hostfile's, a Slurm allocation's, or this one."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flagprof.config.keys import read_integer
from flagprof.config.selection import MAX_RANKS
from flagprof.config.text_files import read_text
from flagprof.enums import StrEnum
from flagprof.errors import FlagprofError

_HOSTFILE_LINE = re.compile(
    r"(?P<name>\w[\w.@:%-]*)\s+slots\s*=\s*\"?(?P<slots>[0-9]{1,6})\"?(?:\s+type\s*=\s*(?P<type>\S+))?", re.ASCII
)


class Transport(StrEnum):
    """How the launcher reaches a job's nodes."""

    SSH = "ssh"
    SLURM = "slurm"
    LOCAL = "local"
    """It starts only this machine's node."""


@dataclass(frozen=True)
class Host:
    name: str
    slots: int | None = None
    """The most ranks that a hostfile allows on it."""
    type: str | None = None
    """Its kind of device, as a hostfile names it."""


@dataclass(frozen=True)
class Cluster:
    hosts: list[Host]
    transport: Transport
    node_rank: int = 0
    """For `Transport.LOCAL`: which of the hosts this machine is."""

    @property
    def is_started_by_hand(self) -> bool:
        """Whether the job has several nodes, on each of which the user runs `flagprof run`."""
        return self.transport is Transport.LOCAL and len(self.hosts) > 1

    def is_started_by_us(self, index: int) -> bool:
        return self.transport is not Transport.LOCAL or index == self.node_rank


def find_cluster(runner: Mapping[str, Any], warnings: list[str]) -> Cluster:
    wanted = _wanted_nodes(runner)
    if runner.get("hostfile"):
        hostfile = Path(str(runner["hostfile"])).expanduser()
        if os.path.exists(hostfile):
            return Cluster(_first_hosts(parse_hostfile(hostfile), wanted, str(hostfile), warnings), Transport.SSH)
        warnings.append(f"The hostfile {hostfile} is not found, so it is not used.")
    node_rank = runner.get("node_rank")
    if node_rank is None and os.environ.get("SLURM_JOB_NODELIST"):
        if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
            raise FlagprofError("`flagprof run` calls srun itself, so start it once. Leave out the srun before it.")
        allocated = [] if wanted == 1 else _slurm_allocation()
        if len(allocated) > 1:
            return Cluster(_first_hosts(allocated, wanted, "the Slurm allocation", warnings), Transport.SLURM)
    return _local_cluster(wanted or 1, read_integer(node_rank or 0, "experiment.runner.node_rank"))


def parse_hostfile(path: Path) -> list[Host]:
    hosts: dict[str, Host] = {}
    all_have_types = None
    for number, line in enumerate(read_text(path).split("\n"), 1):
        words = line.partition("#")[0].split()
        if not words:
            continue
        where = f"{path}, line {number},"
        host = _parse_host(" ".join(words), where)
        if host.name in hosts:
            raise FlagprofError(f"{where} names {host.name} a second time. Keep one line for each host.")
        has_type = host.type is not None
        if hosts and has_type != all_have_types:
            raise FlagprofError(f"{where} differs from the first in having a type. Give every host one, or none.")
        all_have_types = has_type
        hosts[host.name] = host
    if not hosts:
        raise FlagprofError(f"{path} names no host. Write one `HOST slots=8` on each line.")
    return list(hosts.values())


def _parse_host(text: str, where: str) -> Host:
    match = _HOSTFILE_LINE.fullmatch(text)
    if not match or int(match["slots"]) == 0:
        raise FlagprofError(f"{where} is {text!r}. Write it as `HOST slots=8`, and optionally ` type=NAME`.")
    return Host(match["name"], int(match["slots"]), match["type"])


def _wanted_nodes(runner: Mapping[str, Any]) -> int | None:
    if "nnodes" not in runner:
        return None
    lower_end = str(runner["nnodes"]).partition(":")[0]  # As in FlagScale, an elastic range such as 2:4 means 2.
    wanted = read_integer(lower_end, "experiment.runner.nnodes")
    if not 0 < wanted <= MAX_RANKS:
        raise FlagprofError(f"experiment.runner.nnodes is {wanted}. Set it to between 1 and {MAX_RANKS:,}.")
    return wanted


def _local_cluster(count: int, node_rank: int) -> Cluster:
    if not 0 <= node_rank < count:
        raise FlagprofError(f"experiment.runner.node_rank is {node_rank}. Set it to between 0 and {count - 1}.")
    hosts = [Host(f"node{index}") for index in range(count)]
    hosts[node_rank] = Host("localhost")
    return Cluster(hosts, Transport.LOCAL, node_rank)


def _first_hosts(hosts: list[Host], wanted: int | None, source: str, warnings: list[str]) -> list[Host]:
    if wanted and wanted > len(hosts):
        warnings.append(f"experiment.runner.nnodes is {wanted}, but {source} has only {len(hosts)}, which are used.")
    return hosts[:wanted]


def _slurm_allocation() -> list[Host]:
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]
    try:
        names = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError) as error:
        raise FlagprofError(
            f"Slurm's nodes cannot be listed ({error}). Put scontrol and srun on the PATH, or set nnodes to 1."
        ) from None
    return [Host(name) for name in names]

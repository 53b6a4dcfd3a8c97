"""Run a command beside a real Slurm of two nodes, both on this machine.

It needs root, and Debian's slurmctld, slurmd, slurm-client and munge. Slurm's daemons listen on every address and are
not stopped, so call this only inside network and process namespaces, as cluster_check.py and the tests do.
"""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

NODES = {"one": "127.0.0.2", "two": "127.0.0.3"}
_START_S = 60
_CONFIG = """
ClusterName=check
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={munge}
StateSaveLocation={work}/state
SlurmdSpoolDir={work}/spool-%n
SlurmctldPidFile={work}/slurmctld.pid
SlurmdPidFile={work}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
CommunicationParameters=NoAddrCache
NodeName=one NodeHostname={host} NodeAddr=127.0.0.2 Port=17001 CPUs=2
NodeName=two NodeHostname={host} NodeAddr=127.0.0.3 Port=17002 CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def daemon(name: str, *command: object) -> None:
    with open(f"{name}.log", "wb") as log:
        subprocess.Popen([str(word) for word in command], stdout=log, stderr=log)


def start(work: Path, before_node: Callable[[str], Sequence[str]] = lambda node: ()) -> None:
    """Returns once both nodes take jobs. `before_node` gives the words to put before a node's daemon."""
    if [name for _, name in socket.if_nameindex() if _is_up(name)] != ["lo"]:
        sys.exit("This Slurm could be reached from outside. Run it in a network namespace that has only loopback.")
    os.environ["PATH"] += os.pathsep + "/usr/sbin"
    os.environ["SLURM_CONF"] = str(work / "slurm.conf")
    munge = work / "munge.socket"
    (work / "slurm.conf").write_text(_CONFIG.format(work=work, munge=munge, host=os.uname().nodename))
    subprocess.run(["mungekey", "--create", f"--keyfile={work}/munge.key"], check=True)
    files = {"socket": munge.name, "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
    daemon("munged", "munged", "--foreground", "--force", *(f"--{key}={work / name}" for key, name in files.items()))
    _wait_until(munge.exists)
    daemon("slurmctld", "slurmctld", "-D")
    _wait_until(lambda: bool(_states()))
    for name in NODES:
        daemon(f"slurmd-{name}", *before_node(name), "slurmd", "-D", "-N", name)
    _wait_until(lambda: _states() == ["idle"] * len(NODES))


def _is_up(interface: str) -> bool:
    return bool(subprocess.check_output(["ip", "link", "show", "dev", interface, "up"]))


def _states() -> list[str]:
    return subprocess.run(
        ["sinfo", "--noheader", "--Node", "--format=%T"], capture_output=True, text=True
    ).stdout.split()


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _START_S
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Slurm did not start. See the logs in {os.getcwd()}.")
        time.sleep(0.1)


if __name__ == "__main__":
    start(Path.cwd())
    sys.exit(subprocess.run(sys.argv[1:]).returncode)

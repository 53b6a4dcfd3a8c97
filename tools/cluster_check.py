"""Run a two-node job through a real sshd and a real Slurm, both started here.

    sudo .venv/bin/python tools/cluster_check.py

It needs root, iproute2, and Debian's openssh-server, slurm-wlm and munge. Everything runs in network, mount and
process namespaces of its own, where there is nothing but loopback, so no daemon can be reached or outlives the check.
Both ways, the second node has a disk of its own, so its folders have to be collected.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import local_slurm
from local_slurm import NODES, daemon

ROOT = Path(__file__).resolve().parents[1]
AWKWARD = "a b 'c' \"d\" $HOME"
TRAINER = """
import os, runpy, sys
assert os.environ["AWKWARD"] == sys.argv.pop() == {awkward!r} and sys.argv.pop() == "--note"
runpy.run_module("flagprof.demo.train_gpt", run_name="__main__")
"""


def sh(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True, timeout=300)


def disk_of(node: str, folder: str) -> list[str]:
    """What to put before a node's daemon. Every node but the first sees an empty disk of its own at `folder`."""
    if node == "one":
        return []
    return ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs tmpfs {folder} && exec "$@"', "sh"]


def isolate(work: Path) -> None:
    sh("ip", "link", "set", "lo", "up")
    sh("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # Resolvers want an address other than 127.0.0.1.
    names = {"localhost": "127.0.0.1", os.uname().nodename: "127.0.0.1"} | NODES
    (work / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
    sh("mount", "--bind", work / "hosts", "/etc/hosts")
    sh("mount", "-t", "tmpfs", "tmpfs", "/run")
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"], "/usr/sbin"])


def write_job(work: Path) -> None:
    (work / "train.py").write_text(TRAINER.format(awkward=AWKWARD))
    (work / "hostfile").write_text("".join(f"{name} slots=1\n" for name in NODES))
    experiment = {
        "task": {"entrypoint": "train.py"},
        "runner": {"hostfile": "hostfile", "ssh_port": 2222},
        "envs": {"AWKWARD": AWKWARD, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": 1},
    }
    model = {"profile": True, "profile_step_start": 2, "profile_step_end": 4, "train_iters": 5, "note": AWKWARD}
    (work / "job.yaml").write_text(json.dumps({"experiment": experiment, "train": {"model": model}}))


def over_ssh(work: Path) -> None:
    for key in ("host", "user"):
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / key)
    Path("/run/sshd").mkdir()
    (work / "ssh").mkdir()
    (work / "ssh_config").write_text(
        f"IdentityFile {work}/user\nUserKnownHostsFile {work}/known_hosts\nStrictHostKeyChecking accept-new\n"
    )
    sh("mount", "--bind", work / "ssh_config", "/etc/ssh/ssh_config")
    for name, address in NODES.items():
        options = {"ListenAddress": f"{address}:2222", "HostKey": work / "host", "PidFile": "none", "StrictModes": "no"}
        options |= {"AuthorizedKeysFile": work / "user.pub", "PasswordAuthentication": "no", "UsePAM": "yes"}
        flags = [f"-o{key}={value}" for key, value in options.items()]
        daemon(f"sshd-{name}", *disk_of(name, "ssh"), shutil.which("sshd"), "-D", "-e", "-f", "/dev/null", *flags)
    time.sleep(1)
    sh("flagprof", "run", "job.yaml", "profile_dir=ssh")


def under_slurm(work: Path) -> None:
    (work / "slurm").mkdir()
    local_slurm.start(work, lambda node: disk_of(node, "slurm"))
    try:
        sh("sbatch", "--wait", "--output=slurm.log", ROOT / "launch" / "train.sbatch", "job.yaml", "profile_dir=slurm")
    finally:
        subprocess.run(["cat", "slurm.log"])


def verify(name: str) -> bool:
    found = json.loads(subprocess.check_output(["flagprof", "steps", name, "--json"]))
    steps = {rank["rank"]: [step["step"] for step in rank["steps"]] for rank in found["ranks"]}
    logs = sorted(path.name for path in Path(name).glob("*/logs/*"))
    holds = steps == {0: [2, 3], 1: [2, 3]} and found["completeness"] == "complete" and len(logs) == 2
    print("ok    " if holds else "FAILED", f"{name}: steps by rank {steps}, {found['completeness']}, logs {logs}")
    return holds


def main() -> int:
    is_in_own_namespaces = os.getpid() == 1
    if not is_in_own_namespaces:
        namespaces = ["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        os.execvp("unshare", ["unshare", *namespaces, sys.executable, os.path.abspath(__file__)])
    work = Path(tempfile.mkdtemp(prefix="flagprof-cluster-"))
    print(f"The daemons' logs and the runs are in {work}", flush=True)
    os.chdir(work)
    isolate(work)
    write_job(work)
    over_ssh(work)
    under_slurm(work)
    results = [verify("ssh"), verify("slurm")]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

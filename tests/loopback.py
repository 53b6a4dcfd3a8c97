"""Run a real launcher where there is no network but loopback, and where nothing that it starts outlives it."""

import functools
import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT, WRAPPER, run

_AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
_NAMESPACES = ["unshare", *_AS_ROOT, "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
_SET_UP = """
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # Resolvers want an address other than 127.0.0.1.
hostname localhost
mount --bind /dev/null /etc/resolv.conf  # No name server is asked.
"$@"
exit  # So the shell stays, and reaps the daemons' orphans.
"""
# `sbatch --wait` would look only every 32 s.
_SUBMIT = """
sbatch --output=job.log "$@"
while squeue --noheader | grep -q .; do sleep 0.2; done
cat job.log >&2
scontrol show job | grep -q JobState=COMPLETED
"""
_ISOLATED = [*_NAMESPACES, "sh", "-ec", _SET_UP, "sh"]
_PATH = os.pathsep.join([os.path.dirname(WRAPPER), os.environ["PATH"], "/usr/sbin", "/sbin"])
_VARIABLES = {
    "PATH": _PATH,
    "FLAGPROF_PYTHON": sys.executable,
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_if_base_retain_loopback": 1,
}


@functools.cache
def _can_isolate():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*_ISOLATED, "true"], env={"PATH": _PATH}, capture_output=True).returncode == 0


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=_PATH):
            pytest.skip(f"{program} is not installed; .ci/run names its Debian package")


def isolated(*command, env=None):
    need("ip")
    if not _can_isolate():
        pytest.skip("this user cannot make the namespaces that keep a launcher's daemons on loopback")
    # unshare ignores SIGTERM, so a launcher that hangs is ended from inside.
    limited = ["timeout", "--signal=KILL", 200, *command]
    return run(*_ISOLATED, *limited, env=_VARIABLES | (env or {}), stdin=subprocess.DEVNULL)


def sbatch(*words, env=None):
    """Run a job to its end, on a Slurm whose two nodes have two CPUs each."""
    need("slurmctld", "slurmd", "srun", "munged")
    if os.geteuid() != 0:
        pytest.skip("Slurm's daemons need root")
    return isolated(sys.executable, ROOT / "tools" / "local_slurm.py", "sh", "-ec", _SUBMIT, "sh", *words, env=env)

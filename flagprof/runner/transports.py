"""The commands that start the nodes' agents: over OpenSSH, through srun, or here."""

from __future__ import annotations

import os
import shlex
import sys

from flagprof.runner.job import Job
from flagprof.runner.messages import MARK
from flagprof.runner.node import Node

# The user's `before_start` is shell text by design. It may hold secrets, so it comes over standard input and shows in
# no process list. Every other value is quoted, or travels later as JSON.
_SCRIPT = """\
refuse() {{ echo "{mark} $index refused $(printf %s "$1" | head -c 600 | base64 | tr -d '\\n')"; exit 0; }}
index={index}
IFS= read -r -d '' before_start
cd {folder} 2>/dev/null || refuse "It has no folder "{folder}". Start the job from a path that every node has."
before=$(command -v python3)
eval "$before_start" </dev/null >&2 || refuse "experiment.cmds.before_start failed there, with status $?."
python=$(command -v python3)
if [ "$python" = "$before" ] && [ -x {python} ]; then python={python}; fi
{search_path}"$python" -c 'import flagprof.runner.agent' </dev/null 2>/dev/null ||
  refuse "${{python:-python3}} there has no flagprof. Install it, or activate it in experiment.cmds.before_start."
{search_path}exec "$python" -m flagprof.runner.agent "$index"
"""


def commands(job: Job) -> list[tuple[list[str], list[int]]]:
    """Each command, with the indexes of the nodes that it starts."""
    if job.transport == "slurm":
        count, hosts = len(job.nodes), ",".join(node.host for node in job.nodes)
        srun = ["srun", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", f"--nodelist={hosts}"]
        srun += ["--input=all", "--kill-on-bad-exit=1", "--cpu-bind=none", "--export=ALL"]
        return [([*srun, "bash", "-c", _script(job, job.nodes[0], "$SLURM_PROCID")], list(range(count)))]
    found = []
    for index, node in enumerate(job.nodes):
        command = ["bash", "-c", _script(job, node, str(index))]
        if job.transport == "ssh" and node.host != "localhost":
            ssh = ["ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=30"]
            command = [*ssh, *([f"-p{job.ssh_port}"] if job.ssh_port else []), "--", node.host, shlex.join(command)]
        found.append((command, [index]))
    return found


def before_start(job: Job) -> bytes:
    """What each command is to be sent first."""
    return os.fsencode(job.before_start.replace("\0", "")) + b"\0"


def _script(job: Job, node: Node, index: str) -> str:
    folder = node.folder if node.folder and job.transport == "ssh" else os.getcwd()
    search_path = node.env.get("PYTHONPATH")
    return _SCRIPT.format(
        mark=MARK,
        index=index,
        folder=shlex.quote(folder),
        python=shlex.quote(sys.executable),
        search_path=f"PYTHONPATH={shlex.quote(search_path)} " if search_path else "",
    )

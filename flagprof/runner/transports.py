"""The commands that start the nodes' agents: over OpenSSH, through srun, or here."""

from __future__ import annotations

import dataclasses
import json
import os
import shlex
import sys
from dataclasses import dataclass

from flagprof.runner.hosts import Transport
from flagprof.runner.job import Job
from flagprof.runner.messages import MARK, PIECE_BYTES, VERSION, MessageKind
from flagprof.runner.node import Node

# The user's `before_start` is shell text by design. It may hold secrets, so it comes over standard input and shows in
# no process list. Every other value is quoted, or travels later as JSON.
_SCRIPT = """\
refuse() {{ echo "{mark} $index {refused} $(printf %s "$1" | head -c {piece_bytes} | base64 | tr -d '\\n')"; exit 0; }}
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


@dataclass(frozen=True)
class AgentCommand:
    words: list[str]
    nodes: list[int]
    """The indexes of the nodes that it starts."""
    first_input: bytes
    """What its script and then its agents read before any order."""


def agent_commands(job: Job) -> list[AgentCommand]:
    """One command for all nodes under Slurm, and otherwise one for each node."""
    indexes = list(range(len(job.nodes)))
    if job.transport is Transport.SLURM:
        return [AgentCommand(_through_srun(job), indexes, _first_input(job, indexes))]
    return [AgentCommand(_for_one_node(job, index), [index], _first_input(job, [index])) for index in indexes]


def _through_srun(job: Job) -> list[str]:
    count = len(job.nodes)
    hosts = ",".join(node.host for node in job.nodes)
    srun = ["srun", f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", f"--nodelist={hosts}"]
    srun += ["--input=all", "--kill-on-bad-exit=1", "--cpu-bind=none", "--export=ALL"]
    return [*srun, "bash", "-c", _script(job, job.nodes[0], "$SLURM_PROCID")]


def _for_one_node(job: Job, index: int) -> list[str]:
    node = job.nodes[index]
    command = ["bash", "-c", _script(job, node, str(index))]
    if job.transport is Transport.LOCAL or node.host == "localhost":
        return command
    ssh = ["ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=30"]
    if job.ssh_port:
        ssh.append(f"-p{job.ssh_port}")
    return [*ssh, "--", node.host, shlex.join(command)]


def _script(job: Job, node: Node, index: str) -> str:
    folder = os.getcwd()
    if job.transport is Transport.SSH and node.folder:
        folder = node.folder
    search_path = ""
    if node.env.get("PYTHONPATH"):
        search_path = f"PYTHONPATH={shlex.quote(node.env['PYTHONPATH'])} "
    return _SCRIPT.format(
        mark=MARK,
        refused=MessageKind.REFUSED.value,
        piece_bytes=PIECE_BYTES,
        index=index,
        folder=shlex.quote(folder),
        python=shlex.quote(sys.executable),
        search_path=search_path,
    )


def _first_input(job: Job, indexes: list[int]) -> bytes:
    """`before_start` up to a zero byte, for the script, and then a line of JSON that briefs the agents."""
    before_start = os.fsencode(job.before_start.replace("\0", ""))
    nodes = {index: dataclasses.asdict(job.nodes[index]) for index in indexes}
    briefing = {"version": VERSION, "log_folder": job.log_folder, "nodes": nodes}
    return before_start + b"\0" + json.dumps(briefing).encode() + b"\n"

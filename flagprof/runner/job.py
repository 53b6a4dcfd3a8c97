"""From an experiment's YAML to what each node runs."""

from __future__ import annotations

import os
import random
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from flagprof.config import compose, handover, megatron
from flagprof.config.flags import take_flags
from flagprof.config.identity import file_name, mint_run_id
from flagprof.config.keys import read_integer
from flagprof.config.plan import Plan, resolve
from flagprof.config.selection import MAX_RANKS
from flagprof.config.tree import Tree
from flagprof.errors import FlagprofError
from flagprof.runner import arguments, flagscale, options, signals
from flagprof.runner.arguments import section
from flagprof.runner.hosts import Cluster, Host, find_cluster
from flagprof.runner.node import Node

_PER_NODE = ("device_type_specific", "node_specific")


@dataclass
class Job:
    plan: Plan | None
    run_id: str | None
    """None where each node is started by hand, so that no one can mint it."""
    transport: str
    nodes: list[Node] = field(default_factory=list)
    """Those that we start."""
    before_start: str = ""
    ssh_port: int | None = None
    log_folder: str = ""
    dry_run: bool = False
    warnings: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """What stops a real run, but not a dry one."""


def prepare(config: Path, words: Sequence[str]) -> Job:
    """`words` are Hydra overrides, and our settings as flags. Nothing is started and nothing is written."""
    flags, overrides = take_flags(words)
    for word in overrides:
        if word.startswith("-"):
            raise FlagprofError(
                f"`flagprof run` has no option {word}. Write a trainer's flag as +train.model.KEY=VALUE."
            )
    tree, settings = compose.load(config, overrides)
    obstacles: list[str] = []
    envs, given, train = (
        section(tree.get_leniently(*name.split("."), unset=obstacles), name)
        for name in ("experiment.envs", "experiment.runner", "train")
    )
    # It names a file of FlagScale's own launcher, with a resolver that only that launcher has.
    obstacles = [each for each in obstacles if not each.startswith(f"experiment.envs.{handover.CONFIG} ")]
    common = os.environ | _environment(envs, Host(""))
    settings |= flags
    plan = resolve(settings, tree.exp_dir(), common)
    if not tree.get("experiment", "task", "entrypoint"):
        raise FlagprofError(
            f"{config} does not say what to run. Set experiment.task.entrypoint to the trainer's script."
        )
    runner, warnings = options.check(given, obstacles)
    cluster = find_cluster(runner, warnings)
    by_hand = cluster.transport == "local" and len(cluster.hosts) > 1
    run_id = common.get(handover.RUN_ID) or (None if by_hand else mint_run_id())
    job = Job(
        plan,
        run_id and file_name(run_id),
        cluster.transport,
        before_start=str(tree.get("experiment", "cmds", "before_start") or ""),
        ssh_port=read_integer(runner["ssh_port"], "experiment.runner.ssh_port") if "ssh_port" in runner else None,
        dry_run=tree.get("action") == "dryrun",
        warnings=warnings + _without_effect(tree, plan, envs, train),
        obstacles=obstacles,
    )
    job.log_folder = os.path.abspath(
        os.path.join(plan.directory if plan else tree.exp_dir() or ".", job.run_id or "", "logs")
    )
    if by_hand and not {"master_addr", "rdzv_endpoint"} & set(runner):
        job.obstacles.append(
            f"The job has {len(cluster.hosts)} nodes, but no way to reach them. Set experiment.runner.hostfile, run "
            "inside a Slurm allocation, or start each node yourself with node_rank and master_addr."
        )
    job.nodes = _nodes(tree, job, cluster, runner, envs, train)
    for node in job.nodes:
        node.program[1:] = megatron.hand_back(node.program[1:], settings, plan)
    job.warnings += megatron.without_effect(job.nodes[0].program[1:], settings, plan)
    return job


def _nodes(
    tree: Tree, job: Job, cluster: Cluster, runner: Mapping[str, Any], envs: Mapping[str, Any], train: Mapping[str, Any]
) -> list[Node]:
    environments = [_environment(envs, host) for host in cluster.hosts]
    sizes = [_processes(runner, env, host) for env, host in zip(environments, cluster.hosts, strict=True)]
    world_size, plan = sum(sizes), job.plan
    if world_size > MAX_RANKS:
        raise FlagprofError(f"The job has {world_size:,} ranks, past the limit of {MAX_RANKS:,}. Use fewer.")
    if plan:
        plan.ranks.check(world_size)
    rendezvous = _rendezvous(runner, cluster) | options.passed_through(runner)
    task = section(tree.get("experiment", "task"), "experiment.task")
    entrypoint, backend = str(task["entrypoint"]), task.get("backend")
    checkout = flagscale.find_checkout(entrypoint) if backend in flagscale.BACKENDS else None
    per_node = {name: tree.get(name) for name in _PER_NODE}
    specific = [arguments.leaves(_specific(per_node, host, "")) for host in cluster.hosts]
    is_flagscale = bool(checkout) or any(each.get("build_dir") for each in specific)
    flags = arguments.merged(train, tree.exp_dir() if backend == "megatron" else None, all_folders=is_flagscale)
    flags |= {"no_shared_fs": True} if runner.get("no_shared_fs") else {}
    stopping = runner.get("signals_to_handle") or (os.environ | environments[0]).get("PET_SIGNALS_TO_HANDLE")
    nodes, first = [], 0
    for index, (host, env, size) in enumerate(zip(cluster.hosts, environments, sizes, strict=True)):
        ranks, first = range(first, first + size), first + size
        if cluster.transport == "local" and index != cluster.node_rank:
            continue
        place = {"nnodes": len(sizes), "nproc_per_node": size} | ({"node_rank": index} if len(sizes) > 1 else {})
        own_flags = flags | specific[index]
        if host.type and (is_flagscale or flagscale.DEVICE_TYPE in flags):
            own_flags[flagscale.DEVICE_TYPE] = specific[index].get(flagscale.DEVICE_TYPE, host.type)
        folder = _folder(own_flags.pop("build_dir", None), checkout, entrypoint)
        if folder:
            own_flags = flagscale.with_absolute_tokenizer(own_flags)
        words, files = list(arguments.flatten(own_flags)), {}
        if backend in flagscale.NATIVE_BACKENDS:
            path = os.path.join(tree.exp_dir() or ".", "hydra", job.run_id or mint_run_id(), f"node{index}.yaml")
            words = [f"--config-file={os.path.abspath(path)}"]
            files = {os.path.abspath(path): yaml.safe_dump(tree.as_typed(), sort_keys=False)}
        nodes.append(
            Node(
                host=host.name,
                ranks=list(ranks),
                selected=[r for r in ranks if plan and plan.ranks.selects(r, world_size, r == ranks[0])],
                ranks_are_fixed=len(sizes) == 1 or rendezvous["rdzv_backend"] == "static",
                plan=plan.to_json() if plan else None,
                env=env | options.variables(runner) | ({handover.RUN_ID: job.run_id} if job.run_id else {}),
                checkout=folder or checkout,
                folder=folder,
                torchrun=list(options.for_torchrun(place | rendezvous)),
                stopping_signals=signals.handled_by_torchrun(stopping and str(stopping)),
                program=[entrypoint, *words],
                files=files,
            )
        )
    return nodes


def _folder(build_dir: object, checkout: str | None, entrypoint: str) -> str | None:
    """As under FlagScale's launcher, a trainer that is named from FlagScale's checkout starts there."""
    if build_dir:
        return os.path.abspath(os.path.expanduser(str(build_dir)))
    return None if os.path.exists(entrypoint) or checkout == os.getcwd() else checkout


def _without_effect(tree: Tree, plan: Plan | None, envs: Mapping[str, Any], train: Mapping[str, Any]) -> list[str]:
    warnings = [f"{name} is not in system, model or data, so it is no flag." for name in arguments.unused(train)]
    if plan is None:
        warnings.append("Profiling is off, so this only trains. Set `profile: true` to capture.")
    if (action := tree.get("action")) not in (None, "run", "test", "dryrun"):
        warnings.append(f"action: {action} belongs to FlagScale's own launcher. `flagprof run` trains once.")
    if tree.get("experiment", "cmds", "after_stop"):
        warnings.append("experiment.cmds.after_stop belongs to FlagScale's stop action, and is not run.")
    if envs.get("PYTHON_EXEC") and "python" not in os.path.basename(str(envs["PYTHON_EXEC"])):
        warnings.append("experiment.envs.PYTHON_EXEC is replaced by flagprof's own wrapper.")
    return warnings


def _specific(config: Mapping[str, Any], host: Host, prefix: str) -> dict[str, Any]:
    """What FlagScale's two per-node maps hold for a host. The one by name wins."""
    found: dict[str, Any] = {}
    for name, key in zip(_PER_NODE, (host.type, host.name), strict=True):
        found |= section(section(config.get(name), prefix + name).get(key or ""), f"{prefix}{name}.{key}")
    return found


def _environment(envs: Mapping[str, Any], host: Host) -> dict[str, str]:
    env = {}
    for name, value in ({**envs} | _specific(envs, host, "experiment.envs.")).items():
        if name in _PER_NODE or value is None:
            continue
        env[name] = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        if isinstance(value, Mapping) or not name or "=" in name or "\0" in name + env[name]:
            raise FlagprofError(f"experiment.envs.{name} is no environment variable. Write it as NAME: value.")
    if os.path.basename(env.get("PYTHON_EXEC", "")).startswith("python"):
        env.setdefault(handover.PYTHON, env["PYTHON_EXEC"])
    return env


def _processes(runner: Mapping[str, Any], env: Mapping[str, str], host: Host) -> int:
    limits = [host.slots] if host.slots else []
    if "nproc_per_node" in runner:
        limits.append(read_integer(runner["nproc_per_node"], "experiment.runner.nproc_per_node"))
    if visible := next((value for name, value in env.items() if name.endswith("_VISIBLE_DEVICES")), "").strip():
        limits.append(len(visible.split(",")))
    if min(limits, default=1) < 1:
        raise FlagprofError(f"experiment.runner.nproc_per_node is {min(limits)}. Set it to 1 or more.")
    return min(limits, default=1)


def _rendezvous(runner: Mapping[str, Any], cluster: Cluster) -> dict[str, Any]:
    """Static on several nodes, because only then do ranks follow the order of the hosts."""
    backend = runner.get("rdzv_backend", "static" if len(cluster.hosts) > 1 else "c10d")
    if len(cluster.hosts) == 1:
        # With port 0 torchrun takes a free one, so that two jobs can share a machine.
        port = runner.get("master_port") or (0 if backend == "c10d" else _free_port())
        return {"rdzv_backend": backend, "rdzv_endpoint": f"localhost:{port}", "local_addr": "127.0.0.1"}
    address = runner.get("master_addr") or cluster.hosts[0].name.rpartition("@")[2]
    port = runner.get("master_port") or (29500 if cluster.transport == "local" else _free_port())
    return {"rdzv_backend": backend, "rdzv_endpoint": f"{address}:{port}"}


def _free_port() -> int:
    """Free here, and below the ports that a kernel hands out, so very likely free on the first node too."""
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port := random.randrange(20000, 29000)))
            except OSError:
                continue
        return port

"""From an experiment's YAML to what each node runs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flagprof.config import compose, handover, megatron, stages
from flagprof.config.flags import take_flags
from flagprof.config.identity import file_name, mint_run_id
from flagprof.config.keys import read_integer
from flagprof.config.plan import Plan, resolve
from flagprof.config.selection import MAX_RANKS
from flagprof.config.tree import Tree, UnresolvedValue
from flagprof.errors import FlagprofError
from flagprof.runner import arguments, options, per_node, rendezvous, signals
from flagprof.runner.flagscale import Action
from flagprof.runner.hosts import Cluster, Host, Transport, find_cluster
from flagprof.runner.node import Node
from flagprof.runner.trainer import Trainer


@dataclass
class Job:
    plan: Plan | None
    """None where profiling is off."""
    run_id: str | None
    """None where each node is started by hand, so that no one can mint it."""
    transport: Transport
    log_folder: str
    nodes: list[Node] = field(default_factory=list)
    """The nodes that we start."""
    before_start: str = ""
    """Shell text that each node runs first."""
    ssh_port: int | None = None
    dry_run: bool = False
    """Whether the experiment itself asks for a dry run."""
    warnings: list[str] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    """What stops a real run, but not a dry one."""


class _Experiment:
    """The sections that a job is made from. A dry run goes on without a value, so each is kept as it was typed."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.unresolved: list[UnresolvedValue] = []
        self.envs = self._section("experiment.envs")
        self.runner = self._section("experiment.runner")
        self.train = self._section("train")

    def _section(self, place: str) -> dict[str, Any]:
        return arguments.section(self.tree.get_leniently(*place.split("."), unresolved=self.unresolved), place)

    def missing_values(self) -> list[str]:
        # This variable names a file of FlagScale's own launcher, with a resolver that only that launcher has.
        not_needed = f"experiment.envs.{handover.CONFIG}"
        return [str(error) for error in self.unresolved if error.place != not_needed]


def prepare(config: Path, words: Sequence[str]) -> Job:
    """`words` are Hydra overrides, and our settings as flags. Nothing is started and nothing is written."""
    tree, settings = _load(config, words)
    experiment = _Experiment(tree)
    common_env = os.environ | per_node.environment_for(Host(name=""), experiment.envs)
    plan = resolve(settings, tree.exp_dir(), common_env)
    if not tree.get("experiment", "task", "entrypoint"):
        raise FlagprofError(
            f"{config} does not say what to run. Set experiment.task.entrypoint to the trainer's script."
        )
    checked = options.check(experiment.runner, unresolved={error.place for error in experiment.unresolved})
    runner = checked.options
    cluster = find_cluster(runner, checked.warnings)
    run_id = _run_id(common_env, cluster)
    job = Job(
        plan,
        run_id,
        cluster.transport,
        log_folder=_log_folder(tree, plan, run_id),
        before_start=str(tree.get("experiment", "cmds", "before_start") or ""),
        dry_run=tree.get("action") == Action.DRY_RUN,
        warnings=checked.warnings + _without_effect(experiment, plan),
        obstacles=experiment.missing_values() + checked.obstacles,
    )
    if "ssh_port" in runner:
        job.ssh_port = read_integer(runner["ssh_port"], "experiment.runner.ssh_port")
    if cluster.is_started_by_hand and "master_addr" not in runner and "rdzv_endpoint" not in runner:
        job.obstacles.append(
            f"The job has {len(cluster.hosts)} nodes, but no way to reach them. Set experiment.runner.hostfile, run "
            "inside a Slurm allocation, or start each node yourself with node_rank and master_addr."
        )
    job.nodes = _nodes(job, experiment, cluster, runner)
    for node in job.nodes:
        node.program = [node.entrypoint, *megatron.hand_back(node.arguments, settings, plan)]
    job.warnings += megatron.without_effect(job.nodes[0].arguments, settings, plan)
    return job


def _load(config: Path, words: Sequence[str]) -> tuple[Tree, dict[str, object]]:
    flags, overrides = take_flags(words)
    for word in overrides:
        if word.startswith("-"):
            raise FlagprofError(
                f"`flagprof run` has no option {word}. Write a trainer's flag as +train.model.KEY=VALUE."
            )
    tree, settings = compose.load(config, overrides)
    return tree, settings | flags


def _run_id(env: Mapping[str, str], cluster: Cluster) -> str | None:
    if given := env.get(handover.RUN_ID):
        return file_name(given)
    return None if cluster.is_started_by_hand else mint_run_id()


def _log_folder(tree: Tree, plan: Plan | None, run_id: str | None) -> str:
    directory = plan.directory if plan else tree.exp_dir()
    return os.path.abspath(os.path.join(directory or ".", run_id or "", "logs"))


def _nodes(job: Job, experiment: _Experiment, cluster: Cluster, runner: Mapping[str, Any]) -> list[Node]:
    environments = [per_node.environment_for(host, experiment.envs) for host in cluster.hosts]
    sizes = [per_node.count_ranks(host, runner, env) for host, env in zip(cluster.hosts, environments, strict=True)]
    world_size = sum(sizes)
    if world_size > MAX_RANKS:
        raise FlagprofError(f"The job has {world_size:,} ranks, past the limit of {MAX_RANKS:,}. Use fewer.")
    trainer = Trainer(experiment.tree, experiment.train, runner, cluster.hosts, job.run_id)
    if job.plan:
        job.plan = stages.choose_stages(job.plan, lambda: trainer.first_pipeline(world_size))
        job.plan.ranks.check(world_size)

    common_options = rendezvous.rendezvous_options(runner, cluster) | options.passed_through(runner)
    stopping_signals = _stopping_signals(runner, os.environ | environments[0])
    our_variables = options.variables(runner)
    if job.run_id:
        our_variables[handover.RUN_ID] = job.run_id

    nodes = []
    for index, ranks in enumerate(_ranks_by_host(sizes)):
        if not cluster.is_started_by_us(index):
            continue
        own_options = {"nnodes": len(sizes), "nproc_per_node": len(ranks)}
        if len(sizes) > 1:
            own_options["node_rank"] = index
        invocation = trainer.on_host(index)
        node = Node(
            host=cluster.hosts[index].name,
            ranks=list(ranks),
            selected=_selected(job.plan, ranks, world_size),
            ranks_are_fixed=len(sizes) == 1 or common_options["rdzv_backend"] == rendezvous.STATIC,
            plan=job.plan.to_json() if job.plan else None,
            env=environments[index] | our_variables,
            checkout=invocation.checkout,
            folder=invocation.folder,
            torchrun=list(options.for_torchrun(own_options | common_options)),
            stopping_signals=stopping_signals,
            program=invocation.program,
            files=invocation.files,
        )
        nodes.append(node)
    return nodes


def _ranks_by_host(sizes: list[int]) -> list[range]:
    ranks = []
    first = 0
    for size in sizes:
        ranks.append(range(first, first + size))
        first += size
    return ranks


def _selected(plan: Plan | None, ranks: range, world_size: int) -> list[int]:
    if plan is None:
        return []
    return [rank for rank in ranks if plan.ranks.selects(rank, world_size, rank == ranks.start)]


def _stopping_signals(runner: Mapping[str, Any], env: Mapping[str, str]) -> list[int]:
    """torchrun reads each of its options from a variable too, whose name starts with `PET_`."""
    names = runner.get("signals_to_handle") or env.get("PET_SIGNALS_TO_HANDLE", "")
    return signals.handled_by_torchrun(str(names))


def _without_effect(experiment: _Experiment, plan: Plan | None) -> list[str]:
    """A warning for each part of the experiment that `flagprof run` does not act on."""
    warnings = []
    for place in arguments.unused(experiment.train):
        warnings.append(f"{place} is not in system, model or data, so it is no flag.")
    if plan is None:
        warnings.append("Profiling is off, so this only trains. Set `profile: true` to capture.")
    action = experiment.tree.get("action")
    if action is not None and action not in list(Action):
        warnings.append(f"action: {action} belongs to FlagScale's own launcher. `flagprof run` trains once.")
    if experiment.tree.get("experiment", "cmds", "after_stop"):
        warnings.append("experiment.cmds.after_stop belongs to FlagScale's stop action, and is not run.")
    python_exec = experiment.envs.get("PYTHON_EXEC")
    if python_exec and "python" not in os.path.basename(str(python_exec)):
        warnings.append("experiment.envs.PYTHON_EXEC is replaced by flagprof's own wrapper.")
    return warnings

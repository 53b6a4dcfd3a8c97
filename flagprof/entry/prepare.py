"""Decide what a rank runs: plain Python, or Python with the callback inside."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from flagprof import plugins
from flagprof.config import handover, megatron, profilers, stages
from flagprof.config.flags import read_overrides, take_flags
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan, resolve
from flagprof.config.schema import KEYS
from flagprof.entry.python_command import PythonCommand
from flagprof.errors import FlagprofError, say

if TYPE_CHECKING:
    from flagprof.config.tree import Tree
    from flagprof.model.manifest import Manifest
    from flagprof.store.folder import RankFolder


class _Found(NamedTuple):
    """What the trainer's command line and the file in FLAGPROF_CONFIG hold."""

    settings: dict[str, object]
    exp_dir: str | None
    arguments: list[str]
    """The trainer's own."""
    tree: Tree | None


def prepare(words: list[str], env: dict[str, str], plan_json: str | None) -> list[str]:
    """Return the command to exec, and make `env` ready for it. Under an external profiler, this never returns."""
    command = _parse(words)
    plan: Plan | None
    if plan_json:
        handed_over = json.loads(plan_json)
        plan = Plan.from_json(handed_over)
    else:
        plan = _take_plan(command, env)
    if plan is None:
        return command.words
    identity = Identity.from_environment(env)
    if identity.is_among(plan.ranks):
        _prepare_selected(plan, identity, command, env)
    else:
        env[handover.UNSELECTED] = "1"
    return command.words


def _parse(words: list[str]) -> PythonCommand:
    """DeepSpeed takes the wrapper for the script, and so puts the script's `--local_rank` straight after it."""
    python, *rest = words
    if not rest or not rest[0].startswith("--local_rank="):
        return PythonCommand.parse(words)
    command = PythonCommand.parse([python, *rest[1:]])
    command.arguments.insert(0, rest[0])
    return command


def _prepare_selected(plan: Plan, identity: Identity, command: PythonCommand, env: dict[str, str]) -> None:
    """What can be refused is refused before the rank's folder is made. The imports are spared the other ranks."""
    if command.obstacle:
        raise FlagprofError(command.obstacle)
    if plan.tool is None:
        _open_rank(plan, identity, command, env)
        return

    from flagprof.capture.backends.launcher import find_launcher

    launcher = find_launcher(plan.profiler)
    with plugins.blaming(f"The launcher of {plan.profiler}"):
        outer = launcher.outer_session(identity, env)
    if outer:
        folder, manifest = _open_rank(plan, identity, command, env)
        manifest.tool = outer
        folder.write_manifest(manifest)
        return

    from flagprof.entry.supervisor import supervise

    setting = launcher.inspect(plan, identity, Path(plan.directory), env)
    folder, manifest = _open_rank(plan, identity, command, env)
    setting = dataclasses.replace(setting, folder=folder.path)
    supervise(setting, launcher.launch(setting), launcher.execs, manifest, command.words, env)


def _open_rank(
    plan: Plan, identity: Identity, command: PythonCommand, env: dict[str, str]
) -> tuple[RankFolder, Manifest]:
    """Make the rank's folder, and set the variables that lead the trainer's Python to it."""
    from flagprof.entry.injection import inject
    from flagprof.store.folder import open_rank

    folder, manifest = open_rank(plan, identity, [*command.program, *command.arguments], attached=False)
    inject(env, folder.path, sys.executable, argv=command.argv_at_start)
    return folder, manifest


def _take_plan(command: PythonCommand, env: dict[str, str]) -> Plan | None:
    """Read the settings, and take them out of the trainer's arguments and environment."""
    config = env.pop(handover.CONFIG, None)
    found = _find_for_built_in(command.arguments, config, env) or _find(command.arguments, config, env)
    plan = resolve(found.settings, found.exp_dir)
    command.arguments = megatron.hand_back(found.arguments, found.settings, plan)
    if plan:
        plan = stages.choose_stages(plan, lambda: _first_pipeline(found, Identity.from_environment(env).world_size))
    if _speaks_for_the_job(env) and command.program:
        if plan is None:
            say(
                "Profiling is off, unless the script has a StepProfiler of its own. "
                f"Pass --profile, or set `profile: true` in the file that {handover.CONFIG} names."
            )
        for warning in megatron.without_effect(command.arguments, found.settings, plan):
            say(f"WARNING: {warning}")
    return plan


def _speaks_for_the_job(env: dict[str, str]) -> bool:
    """With profiling off, a process needs no rank. With it on, one that has none is refused later."""
    try:
        return Identity.from_environment(env).rank == 0
    except FlagprofError:
        return False


def _first_pipeline(found: _Found, world_size: int) -> range:
    """A Megatron trainer has all its options on its command line. Another's may be in the file."""
    options = stages.options_in(found.arguments)
    if found.tree and not options:
        options = found.tree.find(stages.OPTIONS) | stages.options_in_overrides(found.arguments)
    return stages.first_pipeline(options, world_size)


def _find_for_built_in(arguments: list[str], config: str | None, env: dict[str, str]) -> _Found | None:
    """Find the settings without the cost of reading entry points. None where a plugin's keys may matter."""
    try:
        with KEYS.without_plugins():
            found = _find(arguments, config, env)
    except FlagprofError:  # A plugin's key may have been taken for a mistake.
        return None
    profiler = found.settings.get("profiler")
    if profiler and profilers.canonical_name(str(profiler)) not in profilers.built_in():
        return None
    return found


def _find(arguments: list[str], config: str | None, env: dict[str, str]) -> _Found:
    settings, rest = take_flags(arguments)
    if config:
        return _with_file(Path(config).expanduser(), read_overrides(rest) | settings, rest, env)
    return _Found(settings, None, rest, None)


def _with_file(config: Path, given: dict[str, object], arguments: list[str], env: dict[str, str]) -> _Found:
    """The file's settings go under those that were `given`."""
    from flagprof.config import flagscale
    from flagprof.config.compose import load

    config = flagscale.locate(config, env)
    tree, settings = load(config)
    settings |= given
    exp_dir = tree.exp_dir()
    if exp_dir and tree.get("experiment", "exp_dir") and (start := flagscale.launch_folder(config)):
        exp_dir = os.path.join(start, os.path.expanduser(exp_dir))
        if directory := settings.get("profile_dir"):
            settings["profile_dir"] = os.path.join(start, os.path.expanduser(str(directory)))
    return _Found(settings, exp_dir, arguments, tree)

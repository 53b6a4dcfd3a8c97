"""Decide what a rank runs: plain Python, or Python with the callback inside."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from flagprof.attach.injection import inject
from flagprof.attach.python_command import PythonCommand
from flagprof.config import handover, megatron
from flagprof.config.flags import read_overrides, take_flags
from flagprof.config.identity import Identity
from flagprof.config.plan import Plan, resolve
from flagprof.errors import FlagprofError, say
from flagprof.store.folder import open_rank

if TYPE_CHECKING:
    from flagprof.capture.backends.external import ExternalBackend


def prepare(words: list[str], env: dict[str, str], plan_json: str | None) -> list[str]:
    """Return the command to exec, and make `env` ready for it. Under an external profiler, this never returns."""
    command = PythonCommand.parse(words)
    identity = Identity.from_environment(env)
    plan = Plan.from_json(json.loads(plan_json)) if plan_json else _take_plan(command, env, speaks=identity.rank == 0)
    if plan is None:
        return command.words
    plan.ranks.check(identity.world_size)
    if not plan.ranks.selects(identity.rank, identity.world_size, identity.local_rank == 0):
        env[handover.UNSELECTED] = "1"
        return command.words
    if command.obstacle:
        raise FlagprofError(command.obstacle)
    backend = _external_backend(plan)
    outer = backend.outer_session(identity, env) if backend else None
    setting = backend.inspect(plan, identity, Path(plan.directory), env) if backend and not outer else None
    folder, manifest = open_rank(plan, identity, [*command.program, *command.arguments], attached=False)
    inject(env, folder.path, sys.executable, argv=command.argv_at_start)
    if outer:
        manifest.tool = outer
        folder.write_manifest(manifest)
    elif backend and setting:
        from flagprof.attach.supervisor import supervise

        setting = dataclasses.replace(setting, folder=folder.path)
        supervise(setting, backend.launch(setting), backend.execs, manifest, command.words, env)
    return command.words


def _external_backend(plan: Plan) -> type[ExternalBackend] | None:
    if plan.tool is None:
        return None
    from flagprof.capture.backends import EXTERNAL

    return EXTERNAL[plan.profiler]


def _take_plan(command: PythonCommand, env: dict[str, str], speaks: bool) -> Plan | None:
    """Read the settings, and take them out of the trainer's arguments and environment."""
    settings, arguments = take_flags(command.arguments)
    exp_dir = None
    if config := env.pop(handover.CONFIG, None):
        settings, exp_dir = _with_file(Path(config).expanduser(), read_overrides(arguments) | settings, env)
    plan = resolve(settings, exp_dir)
    command.arguments = megatron.hand_back(arguments, settings, plan)
    if speaks and command.program:
        if plan is None:
            say(
                "Profiling is off, unless the script has a StepProfiler of its own. "
                f"Pass --profile, or set `profile: true` in the file that {handover.CONFIG} names."
            )
        for warning in megatron.without_effect(command.arguments, settings, plan):
            say(f"WARNING: {warning}")
    return plan


def _with_file(config: Path, given: dict[str, object], env: dict[str, str]) -> tuple[dict[str, object], str | None]:
    """The file's settings under those that were `given`, and the experiment's folder."""
    from flagprof.config import flagscale
    from flagprof.config.compose import load

    config = flagscale.locate(config, env)
    tree, settings = load(config)
    settings, exp_dir = settings | given, tree.exp_dir()
    if exp_dir and tree.get("experiment", "exp_dir") and (start := flagscale.launch_folder(config)):
        exp_dir = os.path.join(start, os.path.expanduser(exp_dir))
        if directory := settings.get("profile_dir"):
            settings["profile_dir"] = os.path.join(start, os.path.expanduser(str(directory)))
    return settings, exp_dir

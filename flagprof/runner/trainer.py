"""How an experiment's trainer is started on each host: its arguments, its folder and the files that it needs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from flagprof.config import stages
from flagprof.config.identity import mint_run_id
from flagprof.config.tree import Tree
from flagprof.errors import FlagprofError
from flagprof.runner import arguments, flagscale, per_node
from flagprof.runner.hosts import Host


@dataclass(frozen=True)
class Invocation:
    """The trainer's start on one host. `Node` has fields of the same names."""

    program: list[str]
    checkout: str | None
    folder: str | None
    files: dict[str, str]


class Trainer:
    def __init__(
        self, tree: Tree, train: Mapping[str, Any], runner: Mapping[str, Any], hosts: list[Host], run_id: str | None
    ) -> None:
        self._tree = tree
        self._hosts = hosts
        self._run_id = run_id
        task = arguments.section(tree.get("experiment", "task"), "experiment.task")
        self._entrypoint = str(task["entrypoint"])
        self._backend = flagscale.Backend.named(task.get("backend"))
        self._checkout = flagscale.find_checkout(self._entrypoint) if self._backend else None

        override_maps = {name: tree.get(name) for name in per_node.OVERRIDE_MAPS}
        self._flags_by_host = [arguments.leaves(per_node.overrides_for(host, override_maps)) for host in hosts]
        has_build_dir = any(flags.get("build_dir") for flags in self._flags_by_host)
        self._is_flagscales = bool(self._checkout) or has_build_dir

        exp_dir = tree.exp_dir() if self._backend is flagscale.Backend.MEGATRON else None
        self._common_flags = arguments.merged(train, exp_dir, all_folders=self._is_flagscales)
        if runner.get("no_shared_fs"):
            self._common_flags["no_shared_fs"] = True

    def on_host(self, index: int) -> Invocation:
        flags = self._flags(index)
        folder = self._folder(flags.pop("build_dir", None))
        if folder:
            flags = flagscale.with_absolute_tokenizer(flags)
        files = {}
        if self._backend and self._backend.takes_config_file:
            path = self._config_file(index)
            files[path] = yaml.safe_dump(self._tree.as_typed(), sort_keys=False)
            words = [f"--config-file={path}"]
        else:
            words = list(arguments.flatten(flags))
        return Invocation([self._entrypoint, *words], checkout=folder or self._checkout, folder=folder, files=files)

    def first_pipeline(self, world_size: int) -> range:
        """One rank of each stage. Each host has flags of its own, and they have to agree on this."""
        pipelines = {
            stages.first_pipeline(stages.options_in(list(arguments.flatten(self._flags(index)))), world_size)
            for index in range(len(self._hosts))
        }
        if len(pipelines) > 1:
            raise FlagprofError(
                "profile_ranks has one_per_stage, but the nodes' flags give different parallel sizes. "
                "List one rank of each stage instead."
            )
        return pipelines.pop()

    def _flags(self, index: int) -> dict[str, Any]:
        own_flags = self._flags_by_host[index]
        flags = self._common_flags | own_flags
        device_type = self._hosts[index].type
        takes_device_type = self._is_flagscales or flagscale.DEVICE_TYPE in self._common_flags
        if device_type and takes_device_type:
            flags[flagscale.DEVICE_TYPE] = own_flags.get(flagscale.DEVICE_TYPE, device_type)
        return flags

    def _folder(self, build_dir: object) -> str | None:
        """As under FlagScale's launcher, a trainer that is named from FlagScale's checkout starts there."""
        if build_dir:
            return os.path.abspath(os.path.expanduser(str(build_dir)))
        if os.path.exists(self._entrypoint) or self._checkout == os.getcwd():
            return None
        return self._checkout

    def _config_file(self, index: int) -> str:
        exp_dir = self._tree.exp_dir() or "."
        return os.path.abspath(os.path.join(exp_dir, "hydra", self._run_id or mint_run_id(), f"node{index}.yaml"))

"""What FlagScale's own launcher arranges for its trainers, so that they also start under `flagprof run`."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from typing import Any

from flagprof.enums import StrEnum

DEVICE_TYPE = "hetero_current_device_type"
_TOKENIZER_FILES = ("vocab_file", "merge_file", "special_tokens_file", "tokenizer_model")


class Backend(StrEnum):
    """The values of `experiment.task.backend` that name a kind of FlagScale's trainers."""

    MEGATRON = "megatron"
    NATIVE = "native"
    NATIVE_TRAIN = "native_train"

    @classmethod
    def named(cls, name: object) -> Backend | None:
        try:
            return cls(name)
        except ValueError:
            return None

    @property
    def takes_config_file(self) -> bool:
        """Whether its trainers take one configuration file, and no flags."""
        return self in (Backend.NATIVE, Backend.NATIVE_TRAIN)


class Action(StrEnum):
    """The values of FlagScale's `action` that `flagprof run` carries out."""

    RUN = "run"
    TEST = "test"
    DRY_RUN = "dryrun"


def find_checkout(entrypoint: str) -> str | None:
    """The folder that holds the `flagscale` package: this one, or for a trainer inside that package, where it lies."""
    if os.path.isdir("flagscale/train"):
        return os.getcwd()
    if os.path.isabs(entrypoint):
        checkout, found, _ = entrypoint.rpartition("/flagscale/train/")
        return checkout if found else None
    if not os.path.normpath(entrypoint).startswith("flagscale/"):
        return None
    spec = importlib.util.find_spec("flagscale")
    if spec is None or not spec.origin:
        return None
    package = os.path.dirname(spec.origin)
    return os.path.dirname(package)


def search_path(checkout: str) -> list[str]:
    """The checkout, and the folder with its `megatron.training`: its own from 2026, and Megatron-LM's before."""
    own = os.path.join(checkout, "flagscale", "train")
    if os.path.isdir(os.path.join(own, "megatron")):
        return [checkout, own]
    return [checkout, os.path.join(checkout, "third_party", "Megatron-LM")]


def with_absolute_tokenizer(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags with absolute paths to the tokenizer's files, for a trainer that starts in another folder."""
    changed = dict(flags)
    for key in _TOKENIZER_FILES:
        if key in flags and os.path.exists(str(flags[key])):
            changed[key] = os.path.abspath(str(flags[key]))
    return changed

"""What FlagScale's own launcher arranges for its trainers, so that they also start under `flagprof run`."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from typing import Any

NATIVE_BACKENDS = ("native", "native_train")
"""Their trainers take one configuration file, and no flags."""
BACKENDS = ("megatron", *NATIVE_BACKENDS)
DEVICE_TYPE = "hetero_current_device_type"
_TOKENIZER_FILES = ("vocab_file", "merge_file", "special_tokens_file", "tokenizer_model")


def find_checkout(entrypoint: str) -> str | None:
    """The folder that holds the `flagscale` package: this one, or for a trainer inside that package, where it lies."""
    if os.path.isdir("flagscale/train"):
        return os.getcwd()
    if os.path.isabs(entrypoint):
        checkout, found, _ = entrypoint.rpartition("/flagscale/train/")
        return checkout if found else None
    spec = importlib.util.find_spec("flagscale") if os.path.normpath(entrypoint).startswith("flagscale/") else None
    return os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else None


def search_path(checkout: str) -> list[str]:
    """The checkout, and the folder with its `megatron.training`: its own from 2026, and Megatron-LM's before."""
    own = os.path.join(checkout, "flagscale", "train")
    is_from_2026 = os.path.isdir(os.path.join(own, "megatron"))
    return [checkout, own if is_from_2026 else os.path.join(checkout, "third_party", "Megatron-LM")]


def with_absolute_tokenizer(flags: Mapping[str, Any]) -> dict[str, Any]:
    """For a trainer that runs in another folder than the user's."""
    files = {key: os.path.abspath(str(flags[key])) for key in _TOKENIZER_FILES if os.path.exists(str(flags.get(key)))}
    return {**flags, **files}

"""Find the configuration that FlagScale's launcher saved. Its ranks run in FlagScale's folder, not the user's."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import yaml

_SAVED_CONFIG = ("hydra", ".hydra", "config.yaml")
_LOG_FOLDER = "/logs/details/"


def locate(config: Path, env: Mapping[str, str]) -> Path:
    """The file that a path under a relative `exp_dir` means. torchrun's log folder lies under the absolute one."""
    exp_dir, found, _ = env.get("TORCHELASTIC_ERROR_FILE", "").rpartition(_LOG_FOLDER)
    names_saved_config = config.parts[-len(_SAVED_CONFIG) :] == _SAVED_CONFIG
    if found and names_saved_config and not config.is_absolute():
        saved = Path(exp_dir, *_SAVED_CONFIG)
        if saved.is_file():
            return saved
    return config


def launch_folder(config: Path) -> str | None:
    """The folder from which the user launched the job, if `config` is a file that Hydra saved."""
    if config.parent.name != ".hydra":
        return None
    try:
        saved = yaml.load(config.with_name("hydra.yaml").read_bytes(), yaml.BaseLoader)
        return str(saved["hydra"]["runtime"]["cwd"])
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return None

"""Load a YAML file through Hydra. Importing this module is what costs the wrapper time."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, OverrideParseException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flagprof.config.flags import overridden_key
from flagprof.config.interpolations import MAX_NESTING, nesting
from flagprof.config.keys import canonical, mistyped, near_miss, read_value
from flagprof.config.schema import ProfileConfig
from flagprof.config.text_files import read_yaml
from flagprof.config.tree import BLOCK, Tree
from flagprof.errors import FlagprofError


def register_config() -> None:
    """Put the settings into Hydra's config store, for `defaults: [{flagprof: default}]` in your own app."""
    ConfigStore.instance().store(group=BLOCK, name="default", node=ProfileConfig)


def load(path: Path, overrides: Sequence[str] = ()) -> tuple[Tree, dict[str, object]]:
    """The composed configuration, and our settings in it. An override wins wherever the file has the key."""
    if not path.is_file():
        raise FlagprofError(f"{path} is not a file. Give the path of a YAML file.")
    ours = {}
    words = []
    for word in overrides:
        place = word.partition("=")[0].lstrip("+")
        if nesting(word) > MAX_NESTING:
            raise FlagprofError(f"The override of {place} nests ${{...}} over {MAX_NESTING} levels deep. Flatten it.")
        if key := overridden_key(word):
            ours[key] = place
            word = "++" + word.lstrip("+")  # Our keys have defaults, so they need not be in the file.
        elif not word.startswith("~") and (meant := near_miss(canonical(place.rpartition(".")[2]))):
            raise mistyped(place, meant)
        name, _, value = word.partition("=")
        # Hydra's grammar wants quotes around accents, `~`, spaces and commas, which paths and ranks often have.
        if re.search(r"[^\x21-\x7e]|[~,]", value) and not re.search(r"^[\[{]|['\"\\]", value):
            word = f"{name}='{value}'"
        words.append(word)
    tree = Tree(_compose(path, words))
    settings = tree.settings(overridden=ours)
    for key, place in ours.items():
        settings[key] = read_value(key, tree.get(*place.split(".")), place)
    return tree, settings


class _CheckedFiles(FileConfigSource):
    """Hydra's files, but each read by our own rules, those of defaults lists too."""

    @staticmethod
    def scheme() -> str:
        return "flagprof"

    def __init__(self, provider: str, path: str) -> None:
        ConfigSource.__init__(self, provider, path)

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        text = read_yaml(path)
        try:
            config = OmegaConf.create(text)
        except (yaml.YAMLError, OmegaConfBaseException, ValueError, AssertionError) as error:
            detail = " ".join(str(error).split()) or "it is not keys and values"
            raise FlagprofError(f"{path} cannot be loaded: {detail}. Correct the YAML.") from None
        return ConfigResult(self.provider, self.full_path(), config, self._get_header_dict(text[:512]))

    def _normalize_file_name(self, filename: str) -> str:  # type: ignore[override]
        return filename if Path(self.path, filename).is_file() else f"{filename}.yaml"


def _compose(path: Path, overrides: list[str]) -> Any:
    register_config()
    setup_globals()
    search_path = create_config_search_path(f"{_CheckedFiles.scheme()}://{path.absolute().parent}")
    SourcesRegistry.instance().register(_CheckedFiles)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Hydra's style advice would be printed by every rank.
            version.setbase("1.3")
            config = ConfigLoaderImpl(search_path).load_configuration(
                path.name, overrides, RunMode.RUN, from_shell=True
            )
    except (HydraException, OmegaConfBaseException, OSError, ValueError, AssertionError, RecursionError) as error:
        detail = str(error).split("Config search path:")[0].strip() or str(error.__cause__)
        if isinstance(error, OverrideParseException):
            detail = f"the override {error.override} is not KEY=VALUE. Quote an unusual value, as in \"KEY='a(b)'\"."
        raise FlagprofError(f"Hydra cannot compose {path}: {detail}") from None
    return config

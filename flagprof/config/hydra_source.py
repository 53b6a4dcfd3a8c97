"""Compose a file with Hydra, so that flagprof reads each file and a Hydra app in this process notices nothing."""

from __future__ import annotations

import contextlib
import copy
import os
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import yaml
from hydra import initialize_config_dir
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, OverrideParseException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from flagprof.config.text_files import read_yaml
from flagprof.errors import FlagprofError

_VERSION_BASE = "1.3"
_MAIN_PROVIDER = "main"
"""Hydra's name for the entry of its search path that holds the primary file."""
_HEADER_LENGTH = 512
"""How many characters of a file Hydra searches for `# @package`."""
_PYTHON_FILES = ("__pycache__", "__init__.py")

_is_our_composition = ContextVar("is_our_composition", default=False)


def compose_file(path: Path, overrides: list[str]) -> DictConfig:
    try:
        with _checked_loader(path.parent) as loader, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Hydra's style advice would be printed by every rank.
            # Unlike `hydra.compose`, the loader can word its advice on quoting for someone at a shell.
            return loader.load_configuration(path.name, overrides, RunMode.RUN, from_shell=True)
    except (HydraException, OmegaConfBaseException, OSError, ValueError, AssertionError, RecursionError) as error:
        raise FlagprofError(f"Hydra cannot compose {path}: {_explain(error)}") from None


def _explain(error: Exception) -> str:
    if isinstance(error, OverrideParseException):
        return f"the override {error.override} is not KEY=VALUE. Quote an unusual value, as in \"KEY='a(b)'\"."
    without_search_path = str(error).partition("Config search path:")[0].strip()
    return without_search_path or str(error.__cause__)


@contextlib.contextmanager
def _checked_loader(folder: Path) -> Iterator[ConfigLoader]:
    """Hydra's loader for the files in `folder`, each of which goes through `read_yaml`."""
    Plugins.instance().register(CheckedFiles)
    Plugins.instance().register(UseCheckedFiles)
    with _hydra_to_ourselves():
        job_name = JobRuntime().get("name")  # Initializing sets the name for the whole process, so it is kept.
        initialize_config_dir(str(folder.absolute()), job_name, version_base=_VERSION_BASE)
        yield GlobalHydra.instance().config_loader()


@contextlib.contextmanager
def _hydra_to_ourselves() -> Iterator[None]:
    """Put aside the Hydra app that this process may have, and put it back afterwards."""
    global_hydra = GlobalHydra.instance()
    their_app = global_hydra.hydra
    their_version_base = copy.copy(VersionBase.instance())
    global_hydra.clear()
    token = _is_our_composition.set(True)
    try:
        yield
    finally:
        _is_our_composition.reset(token)
        VersionBase.set_instance(their_version_base)
        global_hydra.clear()
        if their_app is not None:
            global_hydra.initialize(their_app)


class UseCheckedFiles(SearchPathPlugin):
    """Hands the main folder to `CheckedFiles`. Hydra cannot unregister a plugin, so it does nothing for other apps."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if not _is_our_composition.get():
            return
        for entry in search_path.get_path():
            if entry.provider == _MAIN_PROVIDER:
                entry.path = f"{CheckedFiles.scheme()}://{entry.path}"
                return


class CheckedFiles(ConfigSource):
    """A folder of YAML files, with any extension. Those that a defaults list names are read from here too."""

    @staticmethod
    def scheme() -> str:
        return "flagprof"

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._file(config_path)
        text = read_yaml(path)
        try:
            config = OmegaConf.create(text)
        except (yaml.YAMLError, OmegaConfBaseException, ValueError, AssertionError) as error:
            detail = " ".join(str(error).split()) or "it is not keys and values"
            raise FlagprofError(f"{path} cannot be loaded: {detail}. Correct the YAML.") from None
        return ConfigResult(self.provider, self.full_path(), config, self._get_header_dict(text[:_HEADER_LENGTH]))

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return os.path.isdir(Path(self.path, config_path))

    def is_config(self, config_path: str) -> bool:
        return os.path.isfile(self._file(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        """The names of the folders and files in a group. Hydra shows them when a defaults list names none of them."""
        names = set()
        for entry in Path(self.path, config_path).iterdir():
            if entry.name in _PYTHON_FILES:
                continue
            if entry.is_dir() and results_filter in (None, ObjectType.GROUP):
                names.add(entry.name)
            if entry.is_file() and results_filter in (None, ObjectType.CONFIG):
                names.add(entry.stem)
        return sorted(names)

    def _file(self, config_path: str) -> Path:
        as_named = Path(self.path, config_path)
        return as_named if as_named.is_file() else Path(self.path, f"{config_path}.yaml")

"""A step profiler for large training jobs.

The names in ``__all__`` are the whole public API. They load on first use, because the wrapper imports this package
at the start of every rank.
"""

import sys

__all__ = [
    "FlagprofError",
    "ProfileConfig",
    "StepProfiler",
    "__version__",
    "attach",
    "baseline",
    "collectives",
    "diff",
    "explain",
    "export",
    "kernels",
    "ranks",
    "register_config",
    "report",
    "roofline",
    "status",
    "steps",
]

TYPE_CHECKING = False  # Not taken from `typing`, which is slow to import.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

    from flagprof.api.baseline import baseline
    from flagprof.api.collectives import collectives
    from flagprof.api.diff import diff
    from flagprof.api.explain import explain
    from flagprof.api.export import export
    from flagprof.api.kernels import kernels
    from flagprof.api.ranks import ranks
    from flagprof.api.report import report
    from flagprof.api.roofline import roofline
    from flagprof.api.status import status
    from flagprof.api.steps import steps
    from flagprof.capture.profiler import StepProfiler
    from flagprof.config.compose import register_config
    from flagprof.config.schema import ProfileConfig
    from flagprof.entry.attaching import attach
    from flagprof.errors import FlagprofError
    from flagprof.version import __version__

_MODULES = {
    "FlagprofError": "flagprof.errors",
    "ProfileConfig": "flagprof.config.schema",
    "StepProfiler": "flagprof.capture.profiler",
    "__version__": "flagprof.version",
    "attach": "flagprof.entry.attaching",
    "baseline": "flagprof.api.baseline",
    "collectives": "flagprof.api.collectives",
    "diff": "flagprof.api.diff",
    "explain": "flagprof.api.explain",
    "export": "flagprof.api.export",
    "kernels": "flagprof.api.kernels",
    "ranks": "flagprof.api.ranks",
    "register_config": "flagprof.config.compose",
    "report": "flagprof.api.report",
    "roofline": "flagprof.api.roofline",
    "status": "flagprof.api.status",
    "steps": "flagprof.api.steps",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'flagprof' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_MODULES[name]), name)


class _EarlierWrapper:
    """Serves `from flagprof.attach.wrapper import main`, which earlier installs and launch/flagprof-python copies run.

    A real package of that name would take the place of the function `attach` as it is imported. Here the import gives
    the function itself.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "flagprof.attach":
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        """Python makes a plain one."""

    def exec_module(self, module: object) -> None:
        from flagprof.entry import attaching, wrapper

        sys.modules["flagprof.attach"] = attaching.attach  # type: ignore[assignment]
        sys.modules["flagprof.attach.wrapper"] = wrapper


sys.meta_path.insert(0, _EarlierWrapper())

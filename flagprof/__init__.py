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
    from flagprof.errors import FlagprofError
    from flagprof.version import __version__

_MODULES = {
    "FlagprofError": "flagprof.errors",
    "ProfileConfig": "flagprof.config.schema",
    "StepProfiler": "flagprof.capture.profiler",
    "__version__": "flagprof.version",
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


def _run_wrapper() -> int:
    from flagprof.entry.wrapper import main

    return main()


def _keep_earlier_name_of_wrapper() -> None:
    """Earlier installs and copies of launch/flagprof-python run `from flagprof.attach.wrapper import main`.

    Importing a real package of that name would hide the function `attach`. An entry in `sys.modules` does not.
    """
    module_type = type(sys)
    sys.modules["flagprof.attach"] = module_type("flagprof.attach")
    wrapper = sys.modules["flagprof.attach.wrapper"] = module_type("flagprof.attach.wrapper")
    vars(wrapper)["main"] = _run_wrapper


_keep_earlier_name_of_wrapper()

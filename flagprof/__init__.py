"""A step profiler for large training jobs.

The names in ``__all__`` are the whole public API. They load on first use, because the wrapper imports this package
at the start of every rank.
"""

__all__ = [
    "FlagprofError",
    "ProfileConfig",
    "StepProfiler",
    "__version__",
    "diff",
    "kernels",
    "ranks",
    "register_config",
    "steps",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flagprof.api import diff, kernels, ranks, steps
    from flagprof.capture.profiler import StepProfiler
    from flagprof.config.compose import register_config
    from flagprof.config.schema import ProfileConfig
    from flagprof.errors import FlagprofError
    from flagprof.version import __version__

_HOMES = {
    "FlagprofError": "flagprof.errors",
    "ProfileConfig": "flagprof.config.schema",
    "StepProfiler": "flagprof.capture.profiler",
    "__version__": "flagprof.version",
    "diff": "flagprof.api",
    "kernels": "flagprof.api",
    "ranks": "flagprof.api",
    "register_config": "flagprof.config.compose",
    "steps": "flagprof.api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'flagprof' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)

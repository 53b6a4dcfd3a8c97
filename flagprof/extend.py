"""All that another package needs to add a profiler, a trace format or a trainer. See docs/extending.md.

The names load on first use, because a declaration is imported by the wrapper and inside the trainer, where NumPy may be
missing and is too slow.
"""

__all__ = [
    "Backend",
    "Capture",
    "Clock",
    "ExternalBackend",
    "FlagprofError",
    "Format",
    "Info",
    "Launch",
    "Launcher",
    "LazyReader",
    "Marks",
    "Profiler",
    "Program",
    "Setting",
    "Strings",
    "Tool",
    "Trace",
    "Trainer",
    "after_import",
    "events",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from flagprof.capture.backends.base import Backend
    from flagprof.capture.backends.external import ExternalBackend
    from flagprof.capture.backends.launcher import Launch, Launcher, Setting
    from flagprof.capture.patching import after_import
    from flagprof.capture.trainers.declaration import Trainer
    from flagprof.capture.trainers.marks import Marks
    from flagprof.config.profilers import Profiler, Program
    from flagprof.errors import FlagprofError
    from flagprof.model.events import Clock, Info, Strings, Trace, events
    from flagprof.model.manifest import Capture
    from flagprof.traces.readers.declaration import Format, LazyReader, Tool

_HOMES = {
    "Backend": "flagprof.capture.backends.base",
    "Capture": "flagprof.model.manifest",
    "Clock": "flagprof.model.events",
    "ExternalBackend": "flagprof.capture.backends.external",
    "FlagprofError": "flagprof.errors",
    "Format": "flagprof.traces.readers.declaration",
    "Info": "flagprof.model.events",
    "Launch": "flagprof.capture.backends.launcher",
    "Launcher": "flagprof.capture.backends.launcher",
    "LazyReader": "flagprof.traces.readers.declaration",
    "Marks": "flagprof.capture.trainers.marks",
    "Profiler": "flagprof.config.profilers",
    "Program": "flagprof.config.profilers",
    "Setting": "flagprof.capture.backends.launcher",
    "Strings": "flagprof.model.events",
    "Tool": "flagprof.traces.readers.declaration",
    "Trace": "flagprof.model.events",
    "Trainer": "flagprof.capture.trainers.declaration",
    "after_import": "flagprof.capture.patching",
    "events": "flagprof.model.events",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'flagprof.extend' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(_HOMES[name]), name)

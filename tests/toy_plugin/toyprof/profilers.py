"""The declarations. The wrapper imports this module on every rank, so it names the classes and imports none."""

from flagprof.extend import Profiler, Program

INSIDE = Profiler(name="toy", backend="toyprof.backends:InsideBackend")

AROUND = Profiler(
    name="toy-run",
    backend="toyprof.backends:AroundBackend",
    program=Program(binary="toy-run", launcher="toyprof.launcher:ToyLauncher", reserved_options=("--output",)),
)

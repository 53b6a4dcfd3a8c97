"""AMD's ROCm Compute Profiler: hardware counters of the whole job, in one pass. It has no window and no markers."""

from flagprof.config.profilers import Profiler, Program

PROFILER = Profiler(
    name="rocprof-compute",
    backend=f"{__name__}.backend:RocprofComputeBackend",
    program=Program(
        binary="rocprof-compute",
        launcher=f"{__name__}.launcher:RocprofComputeLauncher",
        # Before 3.10, -d is --dispatch.
        reserved_options=("-d", "--output-directory", "-p", "--path", "--attach-pid"),
    ),
    why_not_probed="rocprof-compute records counters and no trace. Probe rocprofv3, which it is built on.",
)

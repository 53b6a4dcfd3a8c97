"""AMD's ROCm Systems Profiler. It becomes the trainer, and writes its output as that exits."""

from flagprof.config.profilers import Profiler, Program

PROFILER = Profiler(
    name="rocprof-sys",
    backend=f"{__name__}.backend:RocprofSysBackend",
    program=Program(
        binary="rocprof-sys-run",
        launcher=f"{__name__}.launcher:RocprofSysLauncher",
        reserved_options=(
            "-o",
            "--output",
            "--selected-regions",
            "--fork",
            "-w",
            "--wait",
            "-d",
            "--duration",
            "--periods",
            "--trace-wait",
            "--trace-duration",
            "--trace-periods",
        ),
    ),
)

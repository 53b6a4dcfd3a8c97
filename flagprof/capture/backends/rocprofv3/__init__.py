"""AMD's rocprofv3. It becomes the trainer, and writes its output as that exits."""

from flagprof.config.profilers import Profiler, Program

PROFILER = Profiler(
    name="rocprofv3",
    backend=f"{__name__}.backend:Rocprofv3Backend",
    program=Program(
        binary="rocprofv3",
        launcher=f"{__name__}.launcher:Rocprofv3Launcher",
        reserved_options=(
            "-o",
            "--output-file",
            "-d",
            "--output-directory",
            "-P",
            "--collection-period",
            "-p",  # In ROCm 6.4 this is --collection-period.
            "--pid",
            "--attach",
        ),
        rerun_options=("-i", "--input"),
    ),
)

"""torch.profiler, which runs wherever torch does."""

from flagprof.config.profilers import Profiler

PROFILER = Profiler(
    name="torch",
    backend=f"{__name__}.backend:TorchBackend",
    selectors=("use_pytorch_profiler",),
)

"""A loop with no torch, for tests of the wrapper, the supervisor and the external profilers.

It marks its own steps, launches loop.py's stand-in kernels, and takes loop.py's `--steps`, `--first` and `--at`.
Its ranks do not wait for each other.
"""

import flagprof
from loop_parts import Faults, launch_kernels, make_parser, write_result

args = make_parser().parse_args()
faults = Faults(args)
with flagprof.StepProfiler.from_config({}) as profiler:
    for step in range(args.first, args.first + args.steps):
        with profiler.step(step):
            launch_kernels()
            faults.run_at(step)
write_result(losses=[])

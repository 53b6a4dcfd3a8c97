"""One folder for each profiler, whose `__init__.py` declares it and imports next to nothing.

A profiler's backend starts, marks and stops inside the trainer; it never decides when. One that is a program of its own
also has a launcher, which builds its command line.
"""

from __future__ import annotations

from flagprof.capture.backends import cupti, hipprof, nsys, rocprof_compute, rocprof_sys, rocprofv3, torch_profiler

BUILT_IN = (
    torch_profiler.PROFILER,
    cupti.PROFILER,
    hipprof.PROFILER,
    nsys.PROFILER,
    rocprofv3.PROFILER,
    rocprof_sys.PROFILER,
    rocprof_compute.PROFILER,
)
"""The first is the default."""

"""After profiler/__init__.py, which does not export `analyse`, and profiler/experimental_config.py."""

from dataclasses import dataclass
from types import SimpleNamespace

from torch_npu.profiler.profiler import profile, tensorboard_trace_handler
from torch_npu.profiler.profiler_interface import ProfilerActivity

__all__ = ["AiCMetrics", "ProfilerActivity", "ProfilerLevel", "profile", "tensorboard_trace_handler"]

ProfilerLevel = SimpleNamespace(Level0="Level0", Level1="Level1", Level2="Level2")
AiCMetrics = SimpleNamespace(AiCoreNone="none", PipeUtilization="pipes")


@dataclass
class _ExperimentalConfig:
    profiler_level: str = ProfilerLevel.Level0
    aic_metrics: str = AiCMetrics.PipeUtilization

"""The shape of DeepSpeed 0.20's engines on one rank. `test_deepspeed.py` asks the same of this and of the real one."""

from deepspeed.runtime.engine import DeepSpeedEngine
from deepspeed.runtime.pipe.engine import PipelineEngine, PipelineModule

__version__ = "stand-in"


def initialize(model, config, optimizer=None):
    kind = PipelineEngine if isinstance(model, PipelineModule) else DeepSpeedEngine
    return kind(model, optimizer, config), optimizer, None, None

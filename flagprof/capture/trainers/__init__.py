"""One adapter for each training framework. Each tells the recorder where steps begin and end."""

from flagprof.capture.trainers import bridge, deepspeed, lightning, megatron, optimizers, torchtitan, transformers

BUILT_IN = (
    optimizers.TRAINER,
    megatron.TRAINER,
    bridge.TRAINER,
    transformers.TRAINER,
    lightning.TRAINER,
    torchtitan.TRAINER,
    deepspeed.TRAINER,
)

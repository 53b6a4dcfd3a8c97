"""megatron-core's own schedules over gloo, with steps marked by a StepProfiler. It needs no wrapper.

Each rank writes down the order in which its forward and backward passes really ran.
"""

import argparse
import json
from pathlib import Path

import quick_start

with quick_start.imports():
    import torch
    from megatron.core import parallel_state
    from megatron.core.enums import ModelType
    from megatron.core.pipeline_parallel import get_forward_backward_func
    from megatron.core.transformer import TransformerConfig

import flagprof

MICROBATCHES = 4
WIDTH = 4

parser = argparse.ArgumentParser()
parser.add_argument("--stages", type=int)
parser.add_argument("--chunks", type=int)
args = parser.parse_args()
passes = []


def on_cpu(make):
    return lambda *given, device=None, **more: make(*given, **more)


class Chunk(torch.nn.Linear):
    model_type = ModelType.encoder_or_decoder

    def __init__(self, config, number):
        super().__init__(WIDTH, WIDTH)
        self.config = config
        self.number = number

    def set_input_tensor(self, tensors):
        (self.received,) = tensors


def forward_step(microbatches, chunk):
    microbatch = next(microbatches)
    passes.append(["forward", microbatch, chunk.number])
    output = chunk(torch.ones(2, 1, WIDTH) if chunk.received is None else chunk.received)
    output.register_hook(lambda _: passes.append(["backward", microbatch, chunk.number]))
    return output, lambda last: (last.sum(), {})


def main():
    for name in ("empty", "zeros", "ones", "tensor"):
        setattr(torch, name, on_cpu(getattr(torch, name)))
    torch.cuda.current_device = lambda: "cpu"
    torch.distributed.init_process_group("gloo")
    sizes = {"pipeline_model_parallel_size": args.stages, "virtual_pipeline_model_parallel_size": args.chunks}
    parallel_state.initialize_model_parallel(**sizes)
    config = TransformerConfig(
        num_layers=4,
        hidden_size=WIDTH,
        num_attention_heads=1,
        pipeline_dtype=torch.float,
        batch_p2p_sync=False,
        **sizes,
    )
    chunks = [Chunk(config, number) for number in range(args.chunks or 1)]
    settings = {"profile": True, "profile_step_start": 1, "profile_step_end": 2, "profile_ranks": "one_per_stage"}
    with flagprof.StepProfiler.from_config(settings) as profiler:
        for step in range(2):
            passes.clear()
            with profiler.step(step):
                get_forward_backward_func()(
                    forward_step_func=forward_step,
                    data_iterator=[iter(range(MICROBATCHES)) for _ in chunks],
                    model=chunks,
                    num_microbatches=MICROBATCHES,
                    seq_length=2,
                    micro_batch_size=1,
                )
    Path(f"passes{torch.distributed.get_rank()}.json").write_text(json.dumps(passes))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


main()

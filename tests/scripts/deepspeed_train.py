"""A loop around DeepSpeed's engine, with two parameter groups and two microbatches a step.

`aten::erfinv` runs once in each microbatch on each rank. Between a pipeline's steps it runs too.
"""

import argparse
import os
import runpy
import sys
from pathlib import Path

import quick_start

os.environ |= {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo", "TRITON_CACHE_DIR": os.getcwd()}
with quick_start.imports():
    import deepspeed
    import torch

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", help="from DeepSpeed's launcher")
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--resume", type=int, help="load the checkpoint that was saved after so many steps")
parser.add_argument("--first", type=int, help="set the engine's count, with no checkpoint")
parser.add_argument("--stage", type=int, default=1)
parser.add_argument("--precision", choices=["fp16", "bf16"])
parser.add_argument("--overflow", type=int, help="the step whose gradients are not finite")
parser.add_argument("--pipeline", action="store_true")
parser.add_argument("--engine-makes-optimizer", action="store_true")
parser.add_argument("--run", default="train(make_engine())", help="code that takes the place of the usual training")
args = parser.parse_args()
dtype = {None: torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}[args.precision]
ranks = int(os.environ.get("WORLD_SIZE", 1))


def prepare_real_deepspeed():
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would be compiled, and take gloo's place.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True  # It asks for instructions that only speed it up.
    if ranks == 1:
        os.environ["LOCAL_RANK"] = "0"
        torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    deepspeed.init_distributed("gloo")


def mark():
    torch.zeros(1).erfinv()


class Layer(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 4)

    def forward(self, inputs):
        mark()
        return super().forward(inputs)


def make_optimizer(parameters):
    return torch.optim.AdamW([{"params": [parameter]} for parameter in parameters], eps=1e-3)


def make_engine(frozen=False):
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": args.stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
        "csv_monitor": {"enabled": True, "output_path": "monitor"},
    }
    if args.precision == "fp16":
        config["fp16"] = {"enabled": True, "initial_scale_power": 2}
    if args.precision == "bf16":
        config["bf16"] = {"enabled": True, "check_grad_overflow": True}
    if args.pipeline:
        layers = [Layer() for _ in range(ranks)]
        model = deepspeed.PipelineModule(layers, num_stages=ranks, loss_fn=torch.nn.functional.mse_loss)
    else:
        model = Layer()
    if frozen:
        return deepspeed.initialize(model=model, config=config | {"zero_optimization": {"stage": 3}})[0]
    optimizer = make_optimizer if args.engine_makes_optimizer else make_optimizer(model.parameters())
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def one_step(engine, forward=None, backward=None):
    if args.pipeline:
        print(f"loss {engine.train_batch(batches).item()!r}")
        mark()
        engine.eval_batch(batches)
        return
    for _ in range(2):
        inputs, labels = next(batches)
        loss = torch.nn.functional.mse_loss((forward or engine)(inputs), labels)
        print(f"loss {loss.item()!r}")
        if engine.global_steps == args.overflow:
            loss = loss * float("inf")
        (backward or engine.backward)(loss)
        engine.step()


def train(engine, **ways):
    if args.resume:
        engine.load_checkpoint("checkpoints", f"step{args.resume}")
    if args.first:
        engine.global_steps = args.first
    for _ in range(args.steps):
        one_step(engine, **ways)
        engine.save_checkpoint("checkpoints", f"step{engine.global_steps}")
    print(f"skipped {engine.skipped_steps}")


def train_under_megatron(iterations, keeps_iteration=True):
    sys.path.insert(0, str(Path(__file__).parents[1] / "standins" / "megatron_deepspeed"))
    from megatron import training

    engine = make_engine()
    training.train(lambda: one_step(engine), iterations, keeps_iteration)


def run_script(name, *words):
    sys.argv = [name, *words]
    runpy.run_path(str(Path(__file__).with_name(name)), run_name="__main__")


if deepspeed.__version__ != "stand-in":
    prepare_real_deepspeed()
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.rand(200, 4, dtype=dtype), torch.rand(200, 4, dtype=dtype))
batches = iter(torch.utils.data.DataLoader(data, batch_size=2))
exec(args.run)

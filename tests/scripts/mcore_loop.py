"""A plain megatron-core loop: two real optimizers in a chain, on the CPU. Each step calls `aten::erfinv` twice."""

import argparse

import quick_start

with quick_start.imports():
    import torch
    from megatron.core.optimizer import ChainedOptimizer, FP32Optimizer, OptimizerConfig

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=6)
args = parser.parse_args()

torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
torch.cuda.current_device = lambda: "cpu"
real_tensor = torch.tensor
torch.tensor = lambda *given, device=None, **more: real_tensor(*given, **more)  # The optimizer asks for "cuda".
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
config = OptimizerConfig(clip_grad=0)
parts = [FP32Optimizer(torch.optim.SGD(layer.parameters(), lr=0.1), config, None) for layer in model]
optimizer = ChainedOptimizer(parts)
optimizer.get_grad_norm = lambda: 0.0
parts[0].optimizer.step()  # As when a checkpoint is loaded.
for _ in range(args.steps):
    optimizer.zero_grad()
    for _ in range(2):
        model(torch.rand(4).erfinv()).sum().backward()
    optimizer.step()

"""A small megatron-core GPT, split over all ranks by tensor parallelism. It knows nothing of any profiler.

It learns to count, on GPUs where there are any and else on the CPU.
"""

import argparse
import contextlib
import math
import os
import warnings
from typing import Any

os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")  # Compiling Megatron's fusions would take longer than the run.
warnings.simplefilter("ignore")  # megatron-core names every optional package that it does not find.

import torch  # noqa: E402
from megatron.core import parallel_state, tensor_parallel  # noqa: E402
from megatron.core.models.gpt import GPTModel  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec  # noqa: E402
from megatron.core.transformer import TransformerConfig  # noqa: E402

VOCABULARY = 256


def gelu_by_hand(x: Any) -> Any:
    """The same curve as the fused GELU, in eight operators."""
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x.pow(3))))


def join_job() -> str:
    """Join the process group, and return the device."""
    gpus = torch.cuda.device_count()
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    # NCCL refuses two ranks on one GPU.
    each_rank_has_a_gpu = gpus >= int(os.environ["LOCAL_WORLD_SIZE"])
    torch.distributed.init_process_group("nccl" if each_rank_has_a_gpu else "gloo")
    parallel_state.initialize_model_parallel(torch.distributed.get_world_size())
    torch.manual_seed(0)
    if gpus:
        tensor_parallel.model_parallel_cuda_manual_seed(0)
        return "cuda"
    # megatron-core takes a GPU for granted in these two places.
    torch.cuda.current_device = lambda: "cpu"
    tensor_parallel.get_cuda_rng_tracker().fork = lambda *_, **__: contextlib.nullcontext()
    return "cpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train-iters", type=int, default=12)
    parser.add_argument("--num-layers", type=int, default=2)
    parser.add_argument("--gelu", choices=["fused", "by-hand"], default="fused")
    args = parser.parse_args()

    device = join_job()
    if device == "cuda":
        hidden, length, batch = 512, 512, 8
    else:
        hidden, length, batch = 128, 128, 4
    config = TransformerConfig(
        num_layers=args.num_layers,
        hidden_size=hidden,
        ffn_hidden_size=8 * hidden,
        num_attention_heads=4,
        tensor_model_parallel_size=torch.distributed.get_world_size(),
        use_cpu_initialization=True,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        activation_func=torch.nn.functional.gelu if args.gelu == "fused" else gelu_by_hand,
    )
    model = GPTModel(config, get_gpt_layer_local_spec(), VOCABULARY, length).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    positions = torch.arange(length, device=device).expand(batch, length)
    future = torch.ones(1, 1, length, length, dtype=torch.bool, device=device).triu(1)

    for iteration in range(1, args.train_iters + 1):
        tokens = (torch.randint(VOCABULARY, (batch, 1)).to(device) + positions) % VOCABULARY
        loss = model(tokens, positions, future, labels=(tokens + 1) % VOCABULARY).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if torch.distributed.get_rank() == 0:
            print(f"iteration {iteration}: loss {loss.item()!r}")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()

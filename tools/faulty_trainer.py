"""Train `plain_gpt.py` with the faults that its flags plant, or with their fixes. `faults.py` pairs them.

Every step ends by reading its loss, as a loop that logs does. So the host's clock times the GPU's work too.
"""

from __future__ import annotations

import argparse
import gc
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from gpu_turn import Turn

TURN = Turn()  # Importing torch is a part of starting, which must not disturb a job that is being timed.

import torch  # noqa: E402
from plain_gpt import VOCABULARY, Gpt  # noqa: E402

from flagprof import StepProfiler  # noqa: E402

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_READ_S = 0.002
"""How long the storage takes to give one sample."""
_FEATURES_BY_TOKEN = 4
_INDEX_ENTRIES = 300_000
_STEPS_BEFORE_GRAPH = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--workers", type=int, help="read each batch from slow storage, with this many workers")
    parser.add_argument("--statistics", choices=["each", "together"], help="log four figures for each parameter")
    parser.add_argument("--collect", action="store_true", help="collect garbage in each step")
    parser.add_argument("--features", choices=["pageable", "prefetched"], help="copy a large input in each step")
    parser.add_argument("--attention", choices=["fused", "by_hand"], default="fused")
    parser.add_argument("--graph", action="store_true", help="replay the step as one CUDA graph")
    args = parser.parse_args()
    if DEVICE == "cpu" and (args.graph or args.features == "prefetched"):
        parser.error("graphs and streams need a GPU")
    if args.graph and (args.workers is not None or args.features):
        parser.error("a graph's inputs are fixed")
    return args


class SlowStorage:
    def __init__(self, samples: int, length: int) -> None:
        self._samples = samples
        self._length = length

    def __len__(self) -> int:
        return self._samples

    def __getitem__(self, index: int) -> Any:
        time.sleep(_READ_S)
        return torch.randint(VOCABULARY, (self._length + 1,))


def token_batches(args: argparse.Namespace) -> Iterator[Any]:
    if args.workers is None:
        return itertools.repeat(torch.randint(VOCABULARY, (args.batch, args.length + 1), device=DEVICE))
    storage = SlowStorage(args.steps * args.batch, args.length)
    loader = torch.utils.data.DataLoader(storage, args.batch, num_workers=args.workers, pin_memory=DEVICE == "cuda")
    return (batch.to(DEVICE, non_blocking=True) for batch in loader)


def feature_batches(args: argparse.Namespace) -> Iterator[Any]:
    if args.features is None:
        return itertools.repeat(None)
    on_host = torch.ones(_FEATURES_BY_TOKEN, args.batch, args.length, args.width)
    if args.features == "pageable":
        on_device: Iterator[Any] = (on_host.to(DEVICE) for _ in itertools.count())
    else:
        on_device = prefetched(on_host.pin_memory())
    return (features.mean(dim=0).bfloat16() for features in on_device)


def prefetched(pinned: Any) -> Iterator[Any]:
    """Each batch is copied on a side stream, while the step before it computes."""
    side = torch.cuda.Stream()
    ready = pinned.to(DEVICE)
    filling = torch.empty_like(ready)
    while True:
        torch.cuda.current_stream().wait_stream(side)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            filling.copy_(pinned, non_blocking=True)
        yield ready
        ready, filling = filling, ready


def read_statistics(model: Gpt, together: bool) -> list[float]:
    tensors = [tensor for parameter in model.parameters for tensor in (parameter.detach(), parameter.grad)]
    figures = (reduce(tensor) for tensor in tensors for reduce in (torch.linalg.vector_norm, torch.max))
    if together:
        return list(torch.stack(list(figures)).tolist())
    return [figure.item() for figure in figures]


def as_graph(step: Callable[[], Any]) -> Callable[[], Any]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_STEPS_BEFORE_GRAPH):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay() -> Any:
        graph.replay()
        return loss

    return replay


def train(args: argparse.Namespace, profiler: StepProfiler) -> None:
    model = Gpt(args.layers, args.width, args.length, args.attention == "fused", DEVICE)
    optimizer = torch.optim.AdamW(model.parameters, lr=1e-4, fused=True, capturable=args.graph)
    tokens = token_batches(args)
    features = feature_batches(args)
    index = [[number] for number in range(_INDEX_ENTRIES)]  # Live objects, which a collection has to visit.
    gc.collect()
    if DEVICE == "cuda":
        torch.cuda.synchronize()

    def update() -> Any:
        optimizer.zero_grad()
        loss = model.loss(next(tokens), next(features))
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = as_graph(update) if args.graph else update
    for number in range(args.steps):
        with profiler.step(number):
            if args.collect:
                gc.collect()
            loss = step()
            if args.statistics:
                read_statistics(model, together=args.statistics == "together")
            if not math.isfinite(loss.item()):
                raise SystemExit(f"The loss of step {number} is {loss.item()}.")
    del index


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(0)
    with StepProfiler.from_config({}) as profiler:
        # The first tensor and optimizer load CUDA and torch's compiler, which needs no turn.
        torch.optim.AdamW([torch.zeros(1, device=DEVICE, requires_grad=True)])
        TURN.take()
        train(args, profiler)
        TURN.give_back()


if __name__ == "__main__":
    main()

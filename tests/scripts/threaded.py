"""A plain loop of six steps that runs them outside the main thread."""

import argparse
import asyncio
import threading

import quick_start

parser = argparse.ArgumentParser()
parser.add_argument("how", choices=["thread", "thread-each", "asyncio", "main-then-thread"])
parser.add_argument("--device", default="cpu")
parser.add_argument("--whole-torch", action="store_true", help="start as any trainer does, without quick_start")
args = parser.parse_args()
if args.device == "cpu" and not args.whole_torch:
    torch = quick_start.torch_without_compiler()
else:
    import torch
model = torch.nn.Linear(4, 4, device=args.device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.rand(4, device=args.device)).sum().backward()
        optimizer.step()


def on_thread(steps):
    thread = threading.Thread(target=train, args=(steps,))
    thread.start()
    thread.join()


if args.how == "thread":
    on_thread(6)
elif args.how == "main-then-thread":
    train(3)
    on_thread(3)
elif args.how == "asyncio":
    for _ in range(6):
        asyncio.run(asyncio.to_thread(train, 1))
else:
    for _ in range(6):
        on_thread(1)
print("trained")

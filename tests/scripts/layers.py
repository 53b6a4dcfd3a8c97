"""A model of two blocks, each of which has its own `erfinv`. It prints its losses and what was compiled."""

import argparse
import contextlib
import json

import quick_start

parser = argparse.ArgumentParser()
parser.add_argument("--device", default="cpu")
parser.add_argument("--checkpoint", choices=["reentrant", "plain"])
parser.add_argument("--compile", action="store_true")
args = parser.parse_args()
if args.device == "cpu" and not (args.compile or args.checkpoint):
    torch = quick_start.torch_without_compiler()
else:
    import torch
nn = torch.nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.linear.register_forward_hook(lambda module, inputs, output: output / 8)

    def __call__(self, x):
        """As many trainers' layers have. The compiler then reads torch's own `__call__` too."""
        return super().__call__(x)

    def forward(self, x):
        return x + nn.Tanh()(self.linear(x)).erfinv()


class Refusing(nn.Module):
    def forward(self, x):
        raise ValueError("the module's own error")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Block(), Block()])
        self.refusing = Refusing()

    def forward(self, x):
        with contextlib.suppress(ValueError):
            self.refusing(x)
        for layer in self.layers:
            if args.checkpoint:
                x = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=args.checkpoint == "reentrant")
            else:
                x = layer(x)
        return {"loss": x.cosh().mean()}


class Broken(Block):
    def forward(self, x):
        x = super().forward(x)
        if x.sum().tolist() > 1e9:  # A graph break at a blocking call.
            return x
        return self.linear(x)


def compiled_parts(graphs):
    """Each way to compile a module. The last is first called in step 2."""

    def backend(graph, inputs):
        graphs.append([str(node.target) for node in graph.graph.nodes if node.op == "call_method"])
        return graph.forward

    whole, in_place, broken, called, late = (kind().to(args.device) for kind in (Block, Block, Broken, Block, Broken))
    in_place.compile(backend=backend)
    return [
        torch.compile(whole, backend=backend, fullgraph=True),
        in_place,
        torch.compile(broken, backend=backend),
        torch.compile(lambda x: called(x).to(x.device), backend=backend, fullgraph=True),
        torch.compile(lambda x: late(x.sin()), backend=backend),
    ]


def main():
    torch.manual_seed(0)
    model = Model().to(args.device)
    graphs = []
    parts = compiled_parts(graphs) if args.compile else []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    before = dict(vars(nn.Module))
    losses, graphs_after_step = [], []
    for step in range(5):
        x = torch.rand(4, 8, device=args.device, requires_grad=True) / 2
        for part in parts if step >= 2 else parts[:-1]:
            x = part(x)
        loss = model(x)["loss"]
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item().hex())
        graphs_after_step.append(len(graphs))
    assert vars(nn.Module)["_call_impl"] is before["_call_impl"]
    print(json.dumps({"losses": losses, "graphs": graphs, "graphs_after_step": graphs_after_step}))


main()

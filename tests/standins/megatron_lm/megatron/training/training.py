"""The shape of Megatron-LM's loop: a module-level `train_step`, with set-up, logging and evaluation around it."""

import argparse

import torch

_ARGS = argparse.Namespace()


def get_args():
    return _ARGS


def num_floating_point_operations(args, batch_size):
    return 96 * batch_size


def train_step(model, optimizer):
    if _ARGS.curr_iteration == _ARGS.fail_at:
        raise RuntimeError("the trainer's own error")
    optimizer.zero_grad()
    for _ in range(2):
        model(torch.rand(4).erfinv()).sum().backward()
    optimizer.step()
    return "losses"


def training_log():
    torch.rand(4).erfinv()  # It is no part of the step.


def evaluate_and_print_results():
    pass


def save_checkpoint_and_time():
    pass


def pretrain():
    parser = argparse.ArgumentParser()
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--skip", type=int)
    parser.add_argument("--fail-at", type=int)
    parser.add_argument("--larger-batch-from", type=int, default=1000)
    parser.parse_args(namespace=_ARGS)
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    optimizer.step()  # As when the distributed optimizer loads a checkpoint.
    for iteration in range(_ARGS.first, _ARGS.first + _ARGS.steps):
        if iteration != _ARGS.skip:
            _ARGS.curr_iteration = iteration
            assert train_step(model, optimizer) == "losses"
            batch_size = 4 if iteration >= _ARGS.larger_batch_from else 2
            assert num_floating_point_operations(_ARGS, batch_size) == 96 * batch_size
            num_floating_point_operations(_ARGS, 1)  # Only the first count after a step is that step's.
            training_log()
            if iteration == 2:
                evaluate_and_print_results()
                save_checkpoint_and_time()

"""The shape of Megatron-DeepSpeed's loop, which is one module. Its `train_step` drives an engine."""

import argparse

import torch

_ARGS = argparse.Namespace()


def get_args():
    return _ARGS


def train_step(drive_engine):
    drive_engine()


def training_log():
    torch.rand(4).erfinv()  # It is no part of the step.


def train(drive_engine, iterations, keeps_iteration):
    for iteration in iterations:
        if keeps_iteration:  # Older forks do not.
            _ARGS.curr_iteration = iteration
        train_step(drive_engine)
        training_log()

"""A pipeline of one stage. It runs instructions from a table, and updates without a call of `step`."""

from typing import ClassVar

import torch
from deepspeed.runtime.engine import DeepSpeedEngine


class PipelineModule(torch.nn.Sequential):
    def __init__(self, layers, num_stages, loss_fn):
        super().__init__(*layers)
        self.loss_fn = loss_fn


class LoadMicroBatch:
    pass


class ForwardPass:
    pass


class BackwardPass:
    pass


class PipelineEngine(DeepSpeedEngine):
    def train_batch(self, batches):
        self._run(batches, [LoadMicroBatch, ForwardPass, BackwardPass])
        self._take_model_step()
        return self._loss

    def eval_batch(self, batches):
        with torch.no_grad():
            self._run(batches, [LoadMicroBatch, ForwardPass])
        return self._loss

    def _run(self, batches, instructions):
        self._batches = batches
        for instruction in instructions * self.microbatches:
            self._INSTRUCTION_MAP[instruction](self)

    def _load(self):
        self._inputs, self._labels = next(self._batches)

    def _go_forward(self):
        self._loss = self.module.loss_fn(super().forward(self._inputs), self._labels)

    def _go_backward(self):
        self._loss.backward()  # As on a stage before the last, the engine's `backward` is not called.

    _INSTRUCTION_MAP: ClassVar = {LoadMicroBatch: _load, ForwardPass: _go_forward, BackwardPass: _go_backward}

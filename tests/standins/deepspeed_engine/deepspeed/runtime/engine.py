"""An engine that updates at every so many calls of `step`. Like ZeRO, it steps the optimizer once for each group."""

from pathlib import Path

import torch


class DeepSpeedEngine(torch.nn.Module):
    def __init__(self, model, optimizer, config):
        super().__init__()
        self.module = model
        self.global_steps = 0
        self.skipped_steps = 0
        self.basic_optimizer = None
        self.microbatches = config["gradient_accumulation_steps"]
        self._calls = 0
        if "fp16" in config:
            model.half()
        if "bf16" in config:
            model.bfloat16()
        if optimizer:
            self._configure_optimizer(optimizer)

    def _configure_optimizer(self, optimizer):
        self.basic_optimizer = optimizer
        optimizer.step()  # As the wrapper of an unfused fp16 optimizer does, to have its state made.

    def forward(self, *inputs):
        return self.module(*inputs)

    def backward(self, loss):
        (loss / self.microbatches).backward()

    def step(self):
        self._calls += 1
        if self._calls % self.microbatches == 0:
            self._take_model_step()

    def _take_model_step(self):
        optimizer = self.basic_optimizer
        if all(parameter.grad.isfinite().all() for parameter in self.parameters()):
            groups = optimizer.param_groups
            for group in groups:
                optimizer.param_groups = [group]
                optimizer.step()
            optimizer.param_groups = groups
        else:
            self.skipped_steps += 1
        optimizer.zero_grad()
        self.global_steps += 1

    def save_checkpoint(self, folder, tag):
        Path(folder).mkdir(exist_ok=True)
        torch.save((self.global_steps, self.module.state_dict()), Path(folder, tag))

    def load_checkpoint(self, folder, tag):
        self.global_steps, weights = torch.load(Path(folder, tag))
        self.module.load_state_dict(weights)

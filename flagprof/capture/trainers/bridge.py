"""Megatron-Bridge. Its forward and backward phases are marked in megatron-core's schedules, as for Megatron-LM."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

from flagprof.capture.patching import after_import
from flagprof.capture.trainers.declaration import Trainer
from flagprof.capture.trainers.marks import Marks
from flagprof.capture.trainers.megatron import mark_activities


def _install(marks: Marks) -> None:
    after_import("megatron.bridge.training.train", partial(_patch_train, marks))
    # `finetune` calls `pretrain` too.
    after_import("megatron.bridge.training.pretrain", lambda module: marks.claim_at(module, "pretrain"))


def _patch_train(marks: Marks, module: Any) -> None:
    signature = inspect.signature(module.train_step)

    def step_number(*args: object, **kwargs: object) -> Any:
        return signature.bind(*args, **kwargs).arguments["global_state"].train_state.step

    marks.steps(module, "train_step", step_number)
    mark_activities(marks, module)


TRAINER = Trainer(
    source="megatron-bridge",
    title="Megatron-Bridge",
    install=_install,
    logs_from_one=True,
    collectives_from_python=True,
)

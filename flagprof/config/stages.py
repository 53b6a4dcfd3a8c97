"""Work out `profile_ranks: one_per_stage` from Megatron's options, before any process group exists."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from flagprof.config.keys import canonical, read_integer, read_switch
from flagprof.config.plan import Plan
from flagprof.config.selection import ONE_PER_STAGE
from flagprof.errors import FlagprofError

_TENSOR = "tensor_model_parallel_size"
_WEIGHT_SHARDS = "tensor_parallel_num_weight_shards"
"""Where it is given, it takes the place of the tensor axis in the order of the ranks."""
_CONTEXT = "context_parallel_size"
_PIPELINE = "pipeline_model_parallel_size"
_DATA_COMES_LAST = "use_tp_pp_dp_mapping"
_REQUIRED_BY_MEGATRON = "micro_batch_size"
_OTHER_LAYOUTS = {
    "enable_hetero": "the stages differ in size",
    "encoder_pipeline_model_parallel_size": "an encoder has stages of its own",
    "encoder_tensor_model_parallel_size": "an encoder has stages of its own",
    "yaml_cfg": "Megatron reads its sizes from a file of its own",
}
"""The options under which the usual order of the ranks does not hold, each with the reason."""
OPTIONS = (_TENSOR, _WEIGHT_SHARDS, _CONTEXT, _PIPELINE, _DATA_COMES_LAST, *_OTHER_LAYOUTS)
_INSTEAD = "list one rank of each stage in profile_ranks, as in [0, 8, 16, 24]"

Options = Mapping[str, object]


def choose_stages(plan: Plan, find_ranks: Callable[[], range]) -> Plan:
    """The plan with real ranks in place of `one_per_stage`. `find_ranks` is called only if the plan has that word."""
    if ONE_PER_STAGE not in plan.ranks.names:
        return plan
    return dataclasses.replace(plan, ranks=plan.ranks.with_stages(find_ranks()))


def options_in(arguments: Sequence[str]) -> dict[str, object]:
    """Those of a trainer's command line. The last of a flag wins, as in argparse."""
    options: dict[str, object] = {}
    for word, following in zip(arguments, [*arguments[1:], "--"], strict=False):
        flag, equals, attached = word.partition("=")
        key = canonical(flag.removeprefix("--"))
        if flag.startswith("--") and key in (*OPTIONS, _REQUIRED_BY_MEGATRON):
            if equals:
                options[key] = attached
            else:
                options[key] = True if following.startswith("--") else following
    return options


def options_in_overrides(arguments: Sequence[str]) -> dict[str, object]:
    """Those among Hydra overrides such as `model.pipeline_model_parallel_size=4`."""
    options: dict[str, object] = {}
    for word in arguments:
        place, equals, value = word.partition("=")
        key = canonical(place.lstrip("+").rpartition(".")[2])
        if equals and key in OPTIONS and not place.startswith(("-", "~")):
            options[key] = value
    return options


def first_pipeline(options: Options, world_size: int) -> range:
    """The ranks of rank 0's pipeline, whose sends and receives match each other."""
    for key, reason in _OTHER_LAYOUTS.items():
        if str(options.get(key)).lower() not in ("none", "false", "0"):
            raise _cannot_tell(f"with {key}, {reason}. Instead, {_INSTEAD}")
    if _PIPELINE not in options and _REQUIRED_BY_MEGATRON not in options:
        raise _cannot_tell(f"the trainer's options have no {_PIPELINE}. Set that, or {_INSTEAD}")
    stages = _size(options, _PIPELINE)
    within_replica = max(_size(options, _TENSOR), _size(options, _WEIGHT_SHARDS)) * _size(options, _CONTEXT)
    if world_size % (stages * within_replica):
        raise _cannot_tell(
            f"the job has {world_size} rank(s), which is no multiple of the {stages * within_replica} that its "
            "tensor, context and pipeline sizes need. Correct those, or the number of ranks"
        )
    stride = world_size // stages
    if read_switch(options.get(_DATA_COMES_LAST) or False, _DATA_COMES_LAST):
        stride = within_replica
    return range(0, stages * stride, stride)


def _size(options: Options, key: str) -> int:
    if options.get(key) in (None, "None"):
        return 1
    size = read_integer(options[key], key)
    if size < 1:
        raise FlagprofError(f"{key} is {size}. Set it to 1 or more.")
    return size


def _cannot_tell(why_and_fix: str) -> FlagprofError:
    return FlagprofError(f"profile_ranks has {ONE_PER_STAGE}, but {why_and_fix}.")

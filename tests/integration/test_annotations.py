"""Garbage collections, blocking calls, modules and FLOPs in a capture of an unedited trainer."""

import json
import re
import signal
import sys
from collections import Counter

import pytest
from annotated import BLOCKING_CALLS, FULL_COLLECTION, LAYERS, modules_around, sites_of_lines

from flagprof.model.annotations import MODULE_PREFIX, SITE_PREFIX
from support import (
    BARE_LOOP,
    IMPORT_TORCH,
    LOOP,
    SCRIPTS,
    TESTS,
    at,
    counted_steps,
    manifests,
    only_rank,
    ranges_named,
    run,
    timelines,
    torchrun,
    window,
    wrapped,
)

MEGATRON = TESTS / "standins" / "megatron_lm" / "pretrain_gpt.py"
FLAGSCALE = TESTS / "standins" / "flagscale_2025" / "train_gpt.py"


def captured(result):
    """The timeline of a job that has ended well, with no warning."""
    assert result.returncode == 0, result.stderr
    assert "warning" not in result.stderr.lower(), result.stderr
    assert only_rank()["warnings"] == []
    (timeline,) = timelines()
    return timeline


def names(timeline, prefix):
    return [name.removeprefix(MODULE_PREFIX) for name, _ in ranges_named(timeline, prefix)]


def modules_of(timeline, operator):
    trace = timeline.trace
    return modules_around(timeline, trace.operators[trace.named(trace.operators, re.compile(f"^{operator}$"))])


@pytest.mark.parametrize(
    ("script", "larger_from", "flops"),
    [(MEGATRON, 4, 192), (FLAGSCALE, 2, 384), (MEGATRON, 3, None)],
    ids=["the batch grows after the window", "before it", "inside it"],
)
def test_flops_are_the_trainers_own_count_of_the_captured_steps(script, larger_from, flops):
    result = wrapped(script, "--larger-batch-from", larger_from, *window(2, 4))
    assert result.returncode == 0, result.stderr
    assert manifests()[0]["flops_per_step"] == flops


@pytest.mark.parametrize("profiler", ["nsys", "hipprof", "rocprofv3", "rocprof-sys"])
def test_an_external_profiler_records_the_windows_collections(profiler, request):
    request.getfixturevalue("nsys" if profiler == "nsys" else "vendors")
    collecting = [word for step in (1, 2, 4) for word in at(step, "import gc; gc.collect()")]
    timeline = captured(wrapped(BARE_LOOP, *collecting, *window(2, 4, f"--profiler={profiler}")))
    assert names(timeline, FULL_COLLECTION) == [FULL_COLLECTION]


def test_collections_between_steps_and_inside_the_profilers_own_calls():
    program = """
import gc, flagprof
with flagprof.StepProfiler.from_config({"profile": True, "profile_step_start": 1, "profile_step_end": 4}) as profiler:
    gc.set_threshold(1, 10**6)
    for step in range(6):
        with profiler.step(step), profiler.phase("forward"):
            torch.ones(1)
        gc.collect()
assert gc.callbacks == []
"""
    timeline = captured(run(sys.executable, "-c", IMPORT_TORCH + program))
    assert len(names(timeline, FULL_COLLECTION)) == 2
    assert names(timeline, "garbage collection, generation 0")
    assert counted_steps(only_rank()) == [1, 2, 3]


def test_an_interrupt_during_a_collection_is_not_lost():
    interrupted = """
import functools, gc, weakref
class Cycle: pass
cycle = Cycle()
cycle.itself = cycle
raising = functools.partial(GPU.kill, os.getpid(), signal.SIGINT)
# The callback is C's, so Python runs the handler only after the collection.
watcher = weakref.ref(cycle, functools.partial(next, iter(raising, None)))
del cycle
gc.collect()
"""
    result = wrapped(LOOP, *at(2, interrupted), *window(2, 5))
    assert result.returncode == -signal.SIGINT, result.stderr
    assert "Exception ignored" not in result.stderr
    assert counted_steps(only_rank()) == [2]


def test_a_child_that_is_forked_inside_the_window_keeps_no_hook():
    forking = """
import gc, inspect
def hooks():
    return len(gc.callbacks), inspect.isfunction(vars(torch.nn.Module)["_call_impl"])
if (child := os.fork()) == 0:
    print("child", *hooks(), flush=True)
    os._exit(0)
os.waitpid(child, 0)
print("parent", *hooks())
"""
    result = wrapped(LOOP, *at(2, forking), *window(2, 3, "--profile-modules"))
    assert result.stdout == "child 0 True\nparent 1 False\n", result.stderr


def test_each_blocking_call_is_named_for_its_line():
    timeline = captured(torchrun(BLOCKING_CALLS, "meta", *window(1, 3), ranks=1))
    assert names(timeline, SITE_PREFIX) == sites_of_lines("# blocks") * 2
    assert len(names(timeline, FULL_COLLECTION)) == 2
    assert names(timeline, MODULE_PREFIX) == []


def test_forward_and_backward_operators_are_inside_their_module():
    plain = wrapped(LAYERS, *window(2, 3, "--profile-dir=plain"))
    result = torchrun(LAYERS, *window(2, 3, "--profile-modules"), ranks=1)
    timeline = captured(result)
    assert json.loads(result.stdout) == json.loads(plain.stdout)
    assert only_rank()["steps"][0]["operators"] == only_rank("plain")["steps"][0]["operators"]
    blocks = ["layers.0", "layers.1"]
    assert modules_of(timeline, "aten::erfinv") == blocks + blocks[::-1]  # Its backward calls it too.
    assert modules_of(timeline, "ErfinvBackward0") == blocks[::-1]
    assert modules_of(timeline, "aten::addmm") == ["layers.0.linear", "layers.1.linear"]
    assert modules_of(timeline, "AddmmBackward0") == ["layers.1.linear", "layers.0.linear"]
    assert modules_of(timeline, "DivBackward0") == ["layers.1.linear", "layers.0.linear", None]
    assert modules_of(timeline, "TanhBackward0") == ["layers.1.Tanh", "layers.0.Tanh"]
    assert modules_of(timeline, "aten::cosh") == modules_of(timeline, "CoshBackward0") == ["Model"]
    assert names(timeline, MODULE_PREFIX + "refusing") == ["refusing"]


@pytest.mark.parametrize("how", ["reentrant", "plain"])
def test_a_recomputed_module_keeps_its_name(how):
    timeline = captured(wrapped(LAYERS, f"--checkpoint={how}", *window(2, 3, "--profile-modules")))
    assert Counter(modules_of(timeline, "aten::addmm")) == {"layers.0.linear": 2, "layers.1.linear": 2}
    assert modules_of(timeline, "AddmmBackward0") == ["layers.1.linear", "layers.0.linear"]


def test_nothing_is_compiled_again_or_otherwise():
    """With blocking calls marked as on a GPU. One part is compiled inside the window, and the others before it."""
    as_on_a_gpu = f"""
import runpy, sys
sys.path.append({str(SCRIPTS)!r})
annotator = sys.modules["flagprof.capture.annotations.annotator"]
annotator._uses_gpu = lambda: True
annotator.Sites._is_on_gpu = annotator.Sites._is_plain
runpy.run_path({str(LAYERS)!r})
"""
    plain = run(sys.executable, LAYERS, "--compile")
    result = wrapped("-c", as_on_a_gpu, "--compile", *window(1, 4, "--profile-modules"))
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == json.loads(plain.stdout)
    assert [line for line in result.stderr.splitlines() if "warning" in line.lower()] == []
    (timeline,) = timelines()
    assert names(timeline, SITE_PREFIX)
    assert modules_of(timeline, "aten::cosh") == ["Model"] * 3
    assert modules_of(timeline, "TanhBackward0")[:2] == ["Model.layers.1.Tanh", "Model.layers.0.Tanh"]


def test_a_modules_error_has_the_traceback_that_it_would_have():
    failing = at(2, "model(torch.ones(3))")
    plain = run(sys.executable, LOOP, *failing)
    result = wrapped(LOOP, *failing, *window(2, 3, "--profile-modules"))
    assert "_call_impl" in plain.stderr
    assert plain.stderr in result.stderr

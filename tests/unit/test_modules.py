"""`kernels --by module` and `--by range`, and which module a diff names."""

import json
import random
import sys
from pathlib import Path

import pytest

import flagprof
from flagprof.model.summary import Source, SummaryOptions
from flagprof.store import digest
from flagprof.summarise.marks import find_marks
from flagprof.summarise.steps import summarise_steps
from flagprof.traces import readers
from flagprof.traces.merge import merge
from support import IMPORT_TORCH, SHARED, assert_refused, needs_shared, run
from synthetic import Kineto, steady

AUTOGRAD = 2
EVALUATE = "autograd::engine::evaluate_function: "
ALL_REDUCE = "ncclDevKernel_AllReduce"


class Training(Kineto):
    """Each event takes its place after the one before."""

    def __init__(self, operators=True):
        super().__init__()
        self.now = 1000
        self.has_operators = operators
        self.numbers = {1: 0, AUTOGRAD: 0}

    def around(self, category, name, inside, tid=1, **args):
        begin = self.now
        self.now += 1
        result = inside()
        self.now += 1
        if category != "cpu_op" or self.has_operators:
            self.event(category, name, begin, self.now - begin, tid, **args)
        return result

    def launch(self, us, tid=1, name="gemm"):
        self.kernel(name, self.now, dur=us, tid=tid)
        self.now += us + 5

    def forward(self, us, tid=1, name="aten::mm"):
        """Returns what `backward` takes. The profiler numbers the threads in its own way."""
        self.numbers[tid] += 1
        args = {"Sequence number": self.numbers[tid], "Fwd thread id": 0}
        self.around("cpu_op", name, lambda: self.launch(us, tid), tid, **args)
        return {"Sequence number": self.numbers[tid], "Fwd thread id": 10 - tid}

    def backward(self, made, us, name="MmBackward0", inside=None):
        self.around("cpu_op", EVALUATE + name, inside or (lambda: self.launch(us, AUTOGRAD)), AUTOGRAD, **made)

    def module(self, name, inside, tid=1):
        return self.around("user_annotation", f"module:{name}", inside, tid)

    def stack(self, name, inside, tid=1):
        return self.around("python_function", f"nn.Module: {name}", inside, tid)

    def steps(self, count, inside):
        for step in range(count):
            self.around("user_annotation", f"ProfilerStep#{step}", inside)
        return self


def two_layers(steps=4, mlp_us=200, jitter=0, seed=0, mlp="mlp", wait_us=0, operators=True):
    """Backward takes twice as long as forward."""
    trace = Training(operators)
    chance = random.Random(seed)

    def layer(name, us):
        us += chance.randint(-jitter, jitter)
        return trace.module(name, lambda: trace.forward(us)), us

    def step():
        made = [
            layer(f"layers.{index}.{name}", us) for index in range(2) for name, us in (("attn", 100), (mlp, mlp_us))
        ]
        if wait_us:
            trace.module("layers.1.attn", lambda: trace.launch(wait_us, name=ALL_REDUCE))
        for function, us in reversed(made):
            trace.backward(function, 2 * us)
        trace.backward({}, 7, "torch::autograd::AccumulateGrad")
        trace.launch(50, name="adam")

    return trace.steps(steps, step)


def rows(path, by="module", **options):
    """Each row's calls, and its time in all, forward and backward, in microseconds."""
    document = flagprof.kernels(path, by=by, **options)
    by_kernel = flagprof.kernels(path, **options)
    for total in ("calls", "time_ns"):
        assert sum(row[total] for row in document["rows"]) == document[total] == by_kernel[total]
    return {
        row["name"]: (row["calls"], *(in_us(row[name]) for name in ("time_ns", "forward_ns", "backward_ns")))
        for row in document["rows"]
    }


def in_us(time_ns):
    return None if time_ns is None else time_ns / 1000


ONE_STEP = {"layers.*.mlp": (4, 1200, 400, 800), "layers.*.attn": (4, 600, 200, 400), "(no module)": (2, 57, None, 7)}


def test_backward_kernels_go_to_their_forwards_module_and_layers_are_folded():
    assert rows(two_layers(steps=1).write()) == ONE_STEP


def test_one_step_of_several_can_be_chosen_also_from_the_cache():
    path = two_layers().write()
    assert rows(path, step=2) == rows(path, step=2) == ONE_STEP


def test_the_terminal_shows_both_passes(cli):
    lines = cli("kernels", two_layers().write(), "--by", "module").stdout.splitlines()
    assert lines[1].split()[-5:] == ["forward", "ms", "backward", "ms", "module"]
    assert lines[2].split() == ["64.6%", "4.80", "16", "1.20", "4", "1.60", "3.20", "layers.*.mlp"]


def test_without_operators_the_passes_are_null():
    assert rows(two_layers(steps=1, operators=False).write()) == {
        "(no module)": (6, 1257, None, None),
        "layers.*.mlp": (2, 400, None, None),
        "layers.*.attn": (2, 200, None, None),
    }


def test_ranges_around_backward_launches_need_only_the_phase():
    trace = Training(operators=False)
    trace.module("mlp", lambda: trace.launch(10))
    trace.around(
        "user_annotation", "phase:backward", lambda: trace.module("mlp", lambda: trace.launch(20, AUTOGRAD), AUTOGRAD)
    )
    assert rows(trace.write()) == {"mlp": (2, 30, 10, 20)}


def test_an_operator_that_makes_no_function_does_not_take_the_next_ones():
    trace = Training()
    trace.module("frozen", lambda: trace.forward(10))
    trace.numbers[1] -= 1
    trace.backward(trace.module("trained", lambda: trace.forward(20)), 40)
    assert rows(trace.write()) == {"trained": (2, 60, 20, 40), "frozen": (1, 10, 10, 0)}


def test_a_backward_whose_forward_is_missing_is_not_given_to_another_threads_operator():
    trace = Training()
    trace.module("loader", lambda: trace.forward(10, name="aten::add"))
    trace.backward({"Sequence number": 1, "Fwd thread id": 5}, 40)
    assert rows(trace.write()) == {"(no module)": (1, 40, None, 40), "loader": (1, 10, 10, 0)}


def test_what_the_engine_launches_after_a_function_is_that_functions():
    trace = Training()
    made = trace.module("mlp", lambda: trace.forward(10))

    def evaluate():
        trace.around("cpu_op", "MmBackward0", lambda: trace.launch(20, AUTOGRAD), AUTOGRAD, **made)
        trace.launch(3, AUTOGRAD, "add")

    trace.backward({}, 0, inside=evaluate)
    assert rows(trace.write()) == {"mlp": (3, 33, 10, 23)}


def test_a_recomputed_layer_keeps_its_row_though_two_threads_use_one_number():
    trace = Training()

    def model():
        made = trace.forward(1, name="CheckpointFunction")
        trace.stack("Linear_0", lambda: trace.launch(10))
        return made

    def recompute():
        trace.backward(trace.stack("Linear_0", lambda: trace.forward(10, AUTOGRAD), AUTOGRAD), 20)

    trace.backward(trace.stack("GPT_0", model), 0, "CheckpointFunctionBackward", recompute)
    trace.event("python_function", "train.py(3): main", 900, 5000)
    assert rows(trace.write()) == {"GPT/Linear": (3, 40, 10, 30), "GPT": (1, 1, 1, 0)}


def test_torchs_names_are_also_read_from_annotations_and_our_own_come_first():
    trace = Training()
    for name in ("nn.Module: Linear_0", "nn.Module: Linear_1"):
        trace.around("user_annotation", name, lambda: trace.forward(10))
    assert rows(trace.write("torch.json")) == {"Linear": (2, 20, 20, 0)}
    trace.module("head", lambda: trace.stack("Linear_2", lambda: trace.forward(5)))
    assert rows(trace.write("both.json")) == {"(no module)": (2, 20, None, 0), "head": (1, 5, 5, 0)}


@pytest.mark.parametrize(
    "inner",
    [
        "nccl:all_reduce",
        "gloo:send",
        "ncclAllReduce",
        "collective:all_reduce",
        "waiting for a collective",
        "microbatch:3 chunk:0",
        "blocking call at train.py:3",
        "garbage collection, generation 2",
        "module:mlp",
    ],
)
def test_by_range_is_the_innermost_of_the_users_own(inner):
    trace = Training()

    def layer(index):
        def inside():
            return trace.around("user_annotation", inner, lambda: trace.forward(10))

        return trace.around("user_annotation", f"conv2d {index}", inside)

    def step():
        for made in trace.around("user_annotation", "model", lambda: [layer(9), layer(10)]):
            trace.backward(made, 20)
        trace.launch(3)

    assert rows(trace.steps(1, step).write(), "range") == {"conv2d *": (4, 60, 20, 40), "(no range)": (1, 3, None, 0)}


def test_with_no_gpu_the_operators_self_time_is_charged():
    trace = Kineto()
    trace.step(0, 1000, 1000)
    trace.event("user_annotation", "module:mlp", 1010, 200)
    trace.event("cpu_op", "aten::linear", 1020, 150)
    trace.event("cpu_op", "aten::mm", 1030, 100, **{"Sequence number": 4, "Fwd thread id": 0})
    trace.event("cpu_op", "aten::sum", 1210, 30)
    trace.event("cpu_op", EVALUATE + "MmBackward0", 1300, 320, **{"Sequence number": 4, "Fwd thread id": 1})
    trace.event("cpu_op", "aten::mm", 1310, 300)
    assert rows(trace.write()) == {"mlp": (4, 470, 150, 320), "(no module)": (1, 30, None, 0)}


def test_a_rank_without_modules_still_counts():
    two_layers(steps=1).write("job/rank0.json")
    steady(steps=1, rank=1).write("job/rank1.json")
    assert rows("job") == ONE_STEP | {"(no module)": (4, 177, None, None)}


def test_ranks_in_one_file_are_charged_apart():
    events = []
    for rank in range(2):
        trace = Training()
        trace.steps(1, lambda t=trace, r=rank: t.backward(t.stack(f"Stage{r}_0", lambda: t.forward(10 + r)), 20))
        events += [event | {"args": event["args"] | {"rank": rank}} for event in trace.events]
    Path("merged.json").write_text(json.dumps({"traceEvents": events}))
    assert rows("merged.json") == {"Stage0": (2, 30, 10, 20), "Stage1": (2, 31, 11, 20)}


@pytest.mark.parametrize(("by", "fix"), [("module", "profile_modules=true"), ("range", "record_function")])
def test_a_trace_without_them_names_what_records_them(cli, by, fix):
    assert_refused(cli("kernels", steady().write(), "--by", by), fix)


def test_a_digest_and_a_merge_keep_what_the_charges_need():
    def summary(trace):
        return summarise_steps(trace, Source("trace"), find_marks(trace), SummaryOptions())

    trace = readers.read(two_layers(steps=1).write())
    digest.write(Path("digest.parquet"), trace, summary(trace), 1)
    expected = summary(trace).steps[0].modules
    assert expected["layers.*.mlp"].backward_ns == 800_000
    assert digest.read_summary(Path("digest.parquet")).rank.steps[0].modules == expected
    assert summary(digest.read(Path("digest.parquet"))).steps[0].modules == expected
    assert summary(merge([trace, trace.only(1)])).steps[0].modules == expected


REAL_MODEL = """
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = torch.nn.LayerNorm(8), torch.nn.Linear(8, 8)

    def forward(self, x):
        return x + self.linear(self.norm(x))

model = torch.nn.Sequential(Block(), Block())
with torch.profiler.profile(with_stack=True, with_modules=True) as profile:
    model(torch.ones(4, 8)).sum().backward()
profile.export_chrome_trace("trace.json")
"""


def test_a_real_trace_with_stacks():
    result = run(sys.executable, "-c", IMPORT_TORCH + REAL_MODEL)
    assert result.returncode == 0, result.stderr
    found = rows("trace.json")
    assert set(found) == {"Sequential/Block", "Sequential/Block/LayerNorm", "Sequential/Block/Linear", "(no module)"}
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    backward_us = sum(event["dur"] for event in events if event["name"] == EVALUATE + "NativeLayerNormBackward0")
    assert found["Sequential/Block/LayerNorm"][3] == pytest.approx(backward_us, abs=0.1)


@needs_shared
def test_a_real_resnet_charges_every_convolution_and_nothing_else_to_conv2d():
    path = SHARED / "kineto" / "mi300_resnet_rccl.json.gz"
    by_module = flagprof.kernels(path, by="module")["rows"]
    by_operator = flagprof.kernels(path, by="operator")["rows"]
    in_modules = sum(row["time_ns_per_step"] for row in by_module if row["name"].endswith("/Conv2d"))
    in_operators = sum(row["time_ns_per_step"] for row in by_operator if "convolution" in row["name"])
    assert in_operators <= in_modules < 1.2 * in_operators  # The module also casts its weights.


def verdicts(base, new):
    document = flagprof.diff(base.write("base.json"), new.write("new.json"))
    return {change["name"]: change["verdict"] for change in document["modules"]}, document


def test_diff_names_the_planted_module(cli):
    found, document = verdicts(two_layers(), two_layers(mlp_us=300))
    assert found == {"layers.*.mlp": "regression", "layers.*.attn": "no_change", "(no module)": "no_change"}
    figures = [document["modules"][0][name] for name in ("delta_ns", "forward_delta_ns", "backward_delta_ns")]
    assert figures == [600_000, 200_000, 400_000]
    assert cli("diff", "base.json", "new.json").stdout.splitlines()[1] == "Compute by module: layers.*.mlp +0.600 ms"
    assert "layers.*.mlp -0.600 ms" in cli("diff", "new.json", "base.json").stdout


def test_a_baseline_keeps_the_modules():
    flagprof.baseline(two_layers().write("base.json"), output="baseline.json")
    new = two_layers(mlp_us=300).write("new.json")
    assert flagprof.diff("baseline.json", new)["modules"] == flagprof.diff("base.json", new)["modules"]
    assert rows("baseline.json", step=0) == ONE_STEP


def test_in_noise_the_planted_module_is_named_and_a_healthy_twin_hardly_ever():
    false_alarms = 0
    for seed in range(20):
        base = two_layers(steps=6, jitter=20, seed=seed)
        twin, _ = verdicts(base, two_layers(steps=6, jitter=20, seed=100 + seed))
        false_alarms += bool({"regression", "improvement"} & set(twin.values()))
        planted, _ = verdicts(base, two_layers(steps=6, jitter=20, seed=100 + seed, mlp_us=260))
        assert planted["layers.*.mlp"] == "regression"
    assert false_alarms <= 2


@pytest.mark.parametrize(("mlp_us", "expected"), [(200, "inconclusive"), (300, "regression")])
def test_on_a_slower_machine_only_a_module_that_lost_more_is_named(mlp_us, expected):
    slower = two_layers(mlp_us=mlp_us)
    for event in slower.events:
        event["ts"] *= 2
        event["dur"] *= 2
    found, document = verdicts(two_layers(), slower)
    assert found == {"layers.*.mlp": expected, "layers.*.attn": "inconclusive", "(no module)": "inconclusive"}
    assert "changed by +100.0%" in " ".join(document["notes"])


def test_a_module_that_waits_in_an_operator_on_a_cpu_is_not_named():
    def waiting(wait_us):
        trace = Kineto()
        for step in range(4):
            begin = 1000 + 10_000 * step
            trace.step(step, begin, 1000 + wait_us)
            trace.event("user_annotation", "module:mlp", begin + 10, 500 + wait_us)
            trace.event("cpu_op", "aten::mm", begin + 20, 400)
            trace.event("cpu_op", "_ReduceFromRegion", begin + 430, 20 + wait_us)
            trace.event("cpu_op", "c10d::allreduce_", begin + 431, 5)
            trace.event("user_annotation", "gloo:all_reduce", begin + 434, wait_us, tid=3)
        return trace

    found, document = verdicts(waiting(100), waiting(2000))
    assert (found, document["modules"][0]["delta_ns"]) == ({"mlp": "inconclusive"}, 1_900_000)


def test_a_healthy_twin_shows_no_module(cli):
    verdicts(two_layers(), two_layers())
    assert "layers" not in cli("diff", "base.json", "new.json").stdout


def test_a_modules_name_stays_text_in_markdown(cli):
    name = "<b>@all|x"
    verdicts(two_layers(mlp=name), two_layers(mlp=name, mlp_us=300))
    text = cli("diff", "base.json", "new.json", "--markdown").stdout
    assert r"Compute by module: layers.\*.\<b\>\@all\|x +0.600 ms" in text
    assert r"| ` layers.*.<b>@all\|x ` |" in text


def test_a_module_that_only_waits_longer_has_not_changed():
    found, _ = verdicts(two_layers(wait_us=100), two_layers(wait_us=5000))
    assert set(found.values()) == {"no_change"}


def test_backward_kernels_that_only_one_side_can_charge_are_no_change_of_a_module():
    found, document = verdicts(two_layers(), two_layers(operators=False))
    assert set(found.values()) == {"inconclusive"}
    assert "no module is named" in " ".join(document["notes"])


def test_lost_kernels_are_no_faster_module():
    lossy = two_layers()
    lossy.events = [event for event in lossy.events if (event["cat"], event["dur"]) != ("kernel", 400)]
    found, _ = verdicts(two_layers(), lossy)
    assert set(found.values()) == {"inconclusive"}


def test_modules_are_null_unless_both_sides_have_the_same_kind():
    classes = Training()
    classes.steps(4, lambda: classes.stack("GPT_0", lambda: classes.forward(10)))
    base = two_layers().write("base.json")
    for other, note in ((steady().write("none.json"), "profile_modules"), (classes.write(), "none in common")):
        document = flagprof.diff(base, other)
        assert document["modules"] is None
        assert note in " ".join(document["notes"])
    assert flagprof.diff("none.json", "none.json")["modules"] is None

"""Parts, phases, gaps, categories and operators."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from flagprof.model.categories import categorise
from flagprof.model.intervals import IntervalSet
from flagprof.model.summary import SummaryOptions
from flagprof.summarise.steps import summarise
from flagprof.traces import readers
from support import assert_refused
from synthetic import Kineto, steady

SPANS = st.lists(st.tuples(st.integers(1, 60), st.integers(0, 25)), max_size=8)


@given(SPANS, st.integers(0, 90), st.integers(0, 40))
def test_a_cover_agrees_with_counting_points(spans, start, length):
    cover = IntervalSet(np.array([s for s, _ in spans], int), np.array([s + n for s, n in spans], int))
    points, asked = {t for s, n in spans for t in range(s, s + n)}, range(start, start + length)
    assert cover.between(np.array([start]), np.array([asked.stop])).tolist() == [len(points.intersection(asked))]
    assert {t for hole in zip(*cover.holes(start, asked.stop), strict=True) for t in range(*hole)} == set(
        asked
    ) - points
    assert cover.holds(np.array(asked, int)).tolist() == [t in points for t in asked]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(SPANS, SPANS, SPANS)
def test_overlap_is_counted_once_and_the_parts_add_up(gemms, collectives, copies):
    trace = Kineto()
    trace.step(0, 1, 20)
    trace.step(1, 21, 20)
    covered, expected = set(), {}
    for part, name, spans in [
        ("gemm", "sgemm", gemms),
        ("communication", "ncclDevKernel", collectives),
        ("copies", "__amd_rocclr_copyBuffer", copies),
    ]:
        for start, length in spans:
            trace.kernel(name, launched=min(start, 40), ts=start, dur=length)
        points = {t for start, length in spans for t in range(start, start + length)} - covered
        expected[part], covered = 1000 * len(points), covered | points
    (rank,) = summarise(readers.read(trace.write()), "test", SummaryOptions())
    for step in rank.steps:
        assert sum(step.parts.values()) == step.wall_ns
        assert min(step.parts.values(), default=0) >= 0
    assert {part: sum(step.parts.get(part, 0) for step in rank.steps) for part in expected} == expected


def test_phases_gaps_and_operators(cli):
    trace = Kineto()
    trace.step(0, 100, 1000)
    trace.event("user_annotation", "phase:forward", 100, 600)
    trace.event("user_annotation", "phase:data", 110, 400)
    trace.event("cpu_op", "aten::linear", 590, 30)
    trace.event("cpu_op", "aten::mm", 595, 20, **{"Input Dims": [[2, 3], [3, 4]], "Input type": ["float", "float"]})
    trace.kernel("sgemm", 600, ts=610, dur=100)
    trace.event("user_annotation", "phase:backward", 700, 300)
    trace.kernel("other", 800, ts=810, dur=200, tid=2)
    (step,) = cli("steps", trace.write(), "--json").json["ranks"][0]["steps"]
    assert [tuple(phase.values()) for phase in step["phases"]] == [
        ("forward", 200_000, 1, 100_000),
        ("backward", 300_000, 1, 200_000),
        ("data", 400_000, 0, 0),
    ]
    assert step["gaps"][0] == {"offset_ns": 0, "duration_ns": 510_000, "host": "phase:data"}
    assert "phase:data" in cli("steps", "trace.json", "--breakdown").stdout
    rows = cli("kernels", "trace.json", "--by", "operator", "--json").json["rows"]
    assert [(row["name"], row["kernel"], row["shapes"], row["dtypes"]) for row in rows] == [
        ("(no operator)", "other", None, None),
        ("aten::mm", "sgemm", [[2, 3], [3, 4]], ["float", "float"]),
    ]
    assert_refused(cli("kernels", steady().write(), "--by", "operator"), "collect_shapes")


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT", "gemm"),
        ("Cijk_Alik_Bljk_BBH_MT64x32x32_SE", "gemm"),
        ("sm80_xmma_fprop_implicit_gemm_tf32", "convolution"),
        ("void pytorch_flash::flash_fwd_kernel<cutlass::half_t>(Params)", "attention"),
        ("rccl_main_kernel", "communication"),
        ("void at::native::reduce_kernel<512, 1>()", "reduction"),
        ("void at::native::vectorized_elementwise_kernel<4, {lambda(float)#1}>()", "elementwise"),
        ("triton_poi_fused_add_mm_softmax_3", "elementwise"),
        ("void multi_tensor_apply_kernel<AdamFunctor>()", "optimizer"),
        ("vectorized_layer_norm_kernel", "norm"),
        ("aten::addmm", "gemm"),
        ("mystery", "other"),
    ],
)
def test_categories(name, category):
    assert categorise(name) == category


def test_a_users_own_categories_come_first(cli):
    Path("mine.yaml").write_text("experts: [^gem]\n")
    options = [steady().write(), "--json", "--categories", "mine.yaml"]
    assert cli("kernels", "--by", "category", *options[:2]).json["rows"][0]["name"] == "gemm"
    assert cli("kernels", "--by", "category", *options).json["rows"][0]["name"] == "experts"
    assert {"part": "experts", "time_ns": 100_000} in cli("steps", *options).json["ranks"][0]["steps"][0]["breakdown"]
    Path("mine.yaml").write_text("experts: '('\n")
    assert_refused(cli("steps", *options), "no regular expression")

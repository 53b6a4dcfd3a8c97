"""MFU: which FLOPs and which peak are taken, and when there is no figure."""

import json
from dataclasses import replace
from statistics import fmean

import pytest

from flagprof.analysis.explain.mfu import FlopsSource, utilisation
from flagprof.api.reading import Reader
from flagprof.errors import FlagprofError
from flagprof.model.exchanges import Traffic
from flagprof.model.groups import Place
from flagprof.model.step import Step
from flagprof.model.summary import NO_OPERATOR, Launched, Rank, Source, Unit
from flagprof.model.verdicts import Caveat, Level
from support import SHARED, needs_shared
from synthetic import manifest

H100 = "NVIDIA H100 80GB HBM3"
BF16_PEAK = 989.4
STEP_NS = 10_000_000
PRODUCT_FLOPS = 2 * 1000 * 2000 * 3000


def product(calls=100, time_ns=1000, number_type="c10::BFloat16", kernel="gemm"):
    return "aten::mm", json.dumps([[[1000, 2000], [2000, 3000]], [number_type] * 2]), kernel, calls, time_ns


def without_shapes(kernel="gemm", time_ns=1000):
    return NO_OPERATOR, "", kernel, 1, time_ns


def rank_with(*launches, **fields):
    """Each of its two steps makes these launches."""
    defaults = {"rank": 0, "world_size": 1, "device": H100, "kernels": 1}
    rank = Rank(Source("built"), steps=[Step(number, STEP_NS, kernels=1) for number in (3, 4)], **defaults | fields)
    for operator, shapes, kernel, calls, time_ns in launches:
        at = len(rank.names)
        rank.names += [operator, shapes, kernel]
        rank.launched.append(Launched(at, at + 1, at + 2, {step.step: (calls, time_ns) for step in rank.steps}))
        for step in rank.steps:
            step.usage.add(at + 2, calls, time_ns)
    return rank


def of(*ranks, step_ns=STEP_NS, flops=None, device=None, peak_tflops=None):
    return utilisation(ranks, step_ns, flops, device, peak_tflops)


def test_shapes_give_the_flops_of_a_step_and_say_that_recomputation_is_in_them():
    result = of(rank_with(product()))
    assert (result.flops, result.source) == (100 * PRODUCT_FLOPS, FlopsSource.SHAPES)
    assert result.mfu == pytest.approx(120 / BF16_PEAK)
    assert result.peak_source == "the maker's dense bf16 peak for the H100-SXM"
    assert "recomputation" in result.note
    assert "lower bound" not in result.note


def test_megatrons_count_comes_before_shapes_and_the_flag_before_both():
    rank = rank_with(product(), world_size=8, manifest=manifest(flops_per_step=16e12))
    own = of(rank)
    assert (own.flops, own.source, own.mfu) == (2e12, FlopsSource.MEGATRON, pytest.approx(200 / BF16_PEAK))
    given = of(rank, flops=8e12, peak_tflops=400)
    assert (given.flops, given.source, given.mfu, given.note) == (1e12, FlopsSource.FLAG, pytest.approx(0.25), None)


def test_a_job_of_unknown_size_is_said_to_be_the_ranks_that_were_read():
    result = of(rank_with(world_size=None), rank_with(world_size=None, rank=1), flops=2e12, peak_tflops=400)
    assert result.flops == 1e12
    assert "size was not recorded" in result.note


def test_the_jobs_flops_are_not_shared_out_among_an_unsure_number_of_gpus():
    assert of(rank_with(world_size=2), rank_with(world_size=4), flops=1e12).mfu is None
    assert of(replace(rank_with(), source=Source("built", device=1)), flops=1e12).mfu is None


def test_with_no_flops_the_note_names_the_setting_and_the_flag():
    result = of(rank_with(without_shapes()))
    assert (result.mfu, result.flops, result.source) == (None, None, None)
    assert "pytorch_profiler_collect_shapes" in result.note
    assert "--flops" in result.note


def test_matrix_kernels_without_shapes_give_a_lower_bound_and_then_nothing():
    few = of(rank_with(product(time_ns=950), without_shapes("flash_fwd", 50)))
    assert few.flops == 100 * PRODUCT_FLOPS
    assert "lower bound: 5%" in few.note
    many = of(rank_with(product(time_ns=400), without_shapes(time_ns=600)))
    assert (many.mfu, many.flops) == (None, None)
    assert "60%" in many.note


def test_a_products_other_kernels_do_not_hide_the_matrix_kernels_without_shapes():
    rank = rank_with(product(time_ns=500), product(time_ns=500, kernel="elementwise"), without_shapes(time_ns=500))
    assert of(rank).mfu is None


def test_kernels_of_no_known_kind_may_hide_flops():
    assert "may be a lower bound: 50%" in of(rank_with(product(), without_shapes("mystery"))).note
    assert "lower bound" not in of(rank_with(product(), without_shapes("elementwise"))).note


def test_a_lossy_step_is_not_counted():
    rank = rank_with(product())
    rank.launched[0].steps[4] = 10, 100
    rank.steps[1].caveats = [Caveat(Level.LOSSY, "launches have no kernel")]
    assert of(rank).flops == 100 * PRODUCT_FLOPS
    rank.steps[0].caveats = rank.steps[1].caveats
    assert of(rank).mfu is None


def test_every_stage_counts_alike_and_none_may_be_missing():
    def stage(number, rank, calls):
        place = Place({"pipeline": number}, {"pipeline": 2})
        return rank_with(product(calls), rank=rank, world_size=4, place=place)

    assert of(stage(0, 0, 100), stage(0, 1, 100), stage(1, 2, 200)).flops == 150 * PRODUCT_FLOPS
    partial = of(stage(0, 0, 100), stage(0, 1, 100))
    assert partial.mfu is None
    assert "profile_ranks" in partial.note


def test_a_pipeline_of_unknown_layout_needs_every_rank():
    ranks = [rank_with(product(calls), rank=rank, world_size=2) for rank, calls in enumerate((100, 200))]
    assert of(ranks[0]).flops == 100 * PRODUCT_FLOPS
    for rank in ranks:
        rank.steps[0].traffic = {"pipeline": Traffic(calls=4)}
    assert of(ranks[0]).flops is None
    assert of(*ranks).flops == 150 * PRODUCT_FLOPS


@pytest.mark.parametrize(
    ("launch", "peak"),
    [
        (product(1, number_type="float", kernel="sgemm"), 66.9),
        (product(1, number_type="float", kernel="gemm_tf32"), 494.7),
        (product(1, number_type="c10::Float8_e4m3fn"), 1978.9),
        (without_shapes("sm90_xmma_gemm_e4m3bf16_e4m3f32_f32_tn_n"), 1978.9),
        (without_shapes("sm90_xmma_gemm_f32f32_tf32f32_f32_nn_n"), 494.7),
        (without_shapes("ampere_sgemm_128x64_tn"), 66.9),
        (without_shapes("nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT"), BF16_PEAK),
    ],
)
def test_the_peak_is_that_of_the_arithmetic_in_the_shapes_or_the_kernels_names(launch, peak):
    has_shapes = bool(launch[1])
    result = of(rank_with(launch), flops=None if has_shapes else 1e9)
    assert result.peak_tflops == pytest.approx(peak)
    assert "Assumed" not in (result.note or "")


def test_an_arithmetic_that_nothing_tells_is_said_to_be_assumed():
    result = of(rank_with(without_shapes()), flops=1e12)
    assert result.peak_tflops == pytest.approx(BF16_PEAK)
    assert "Assumed: the products are in bf16" in result.note


@pytest.mark.parametrize("names", [[None], ["Some GPU"], [f"{H100} MIG 1g.10gb"], [H100, "NVIDIA A100-SXM4-80GB"]])
def test_a_gpu_with_no_one_known_peak_needs_a_flag(names):
    ranks = [rank_with(product(), device=name) for name in names]
    result = of(*ranks)
    assert (result.mfu, result.flops, result.peak_tflops) == (None, 100 * PRODUCT_FLOPS, None)
    assert "--device" in result.note
    assert of(*ranks, device="a100-sxm-80gb").mfu == pytest.approx(120 / 312)
    assert of(*ranks, device="a100-sxm-80gb", peak_tflops=240).mfu == pytest.approx(0.5)


def test_more_than_the_peak_is_no_figure():
    result = of(rank_with(product(1000)))
    assert result.mfu is None
    assert "above the peak" in result.note


def test_there_is_none_without_a_gpu_or_a_step():
    assert "No GPU" in of(rank_with(unit=Unit.OPERATORS)).note
    assert of().mfu is None
    assert of(rank_with(product()), step_ns=0).mfu is None


@pytest.mark.parametrize(
    "flags", [{"flops": 0}, {"flops": float("nan")}, {"flops": float("inf")}, {"peak_tflops": -1}, {"device": "H1"}]
)
def test_a_bad_flag_is_refused_even_where_it_is_not_needed(flags):
    with pytest.raises(FlagprofError, match="--" + next(iter(flags)).replace("_", "-")):
        of(rank_with(unit=Unit.OPERATORS), **flags)


@needs_shared
def test_a_real_megatron_step_has_the_flops_of_its_model():
    run = Reader.of(step_pattern=None, no_cache=True, operators=True).load(SHARED / "megatron" / "base_a")
    result = of(*run.ranks, step_ns=fmean(step.wall_ns for step in run.ranks[0].steps))
    layers, width, length, batch, vocabulary = 4, 2048, 2048, 4, 32000
    forward_by_token = layers * (24 * width**2 + 4 * length * width) + 2 * width * vocabulary
    assert result.flops == pytest.approx(3 * batch * length * forward_by_token, rel=0.001)
    assert result.mfu == pytest.approx(0.17, abs=0.005)

"""Categories of experts, linear attention and collectives, and those that a kernel's operator gives."""

import csv
import re
from pathlib import Path

import pytest

from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.model.categories import BUILT_IN, categorise
from flagprof.model.summary import Rank, Source
from flagprof.store import baseline
from synthetic import Kineto

NAMES = {
    "moe_routing": [
        "void transformer_engine::fused_topk_with_score_function_forward_kernel<float, float>(float const*)",
        "_row_id_map_pass_1_kernel",
        "_unpermute_kernel",
        "_sort_chunks_by_map_kernel",
        "void vllm::moe::topkGatingSoftmax<8, 64, 4, 16>(float const*)",
        "void vllm::moe::moe_align_block_size_kernel<int>(int const*)",
        "void moe::dev::routing::routingIndicesOffsetsKernel<Params>(Params)",
        "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)",
    ],
    "linear_attention": [
        "chunk_gated_delta_rule_fwd_kernel_h_blockdim64",
        "chunk_fwd_kernel_o",
        "chunk_kda_bwd_kernel_intra",
        "recompute_w_u_fwd_kernel",
        "_chunk_scan_fwd_kernel",
        "void selective_scan_bwd_kernel<Traits>(SSMParamsBwd)",
    ],
    "communication": [
        "mscclKernel_Sum_hip_bfloat16_Simple_false(ncclDevComm*)",
        "_Z22ncclDevKernel_SendRecv24ncclDevKernelArgsStorageILm4096EE",
        "oneccl_allreduce_pcie<float>",
        "hcom_broadcast__586_0_1",
        "cnclSend",
        "void hybrid_ep::combine_kernel<8>(Params)",
        "void deep_ep::intranode::dispatch<8>(int4*)",
        "void flashinfer::oneshotAllreduceFusionKernel<8>(AllReduceParams)",
    ],
    "gemm": ["fused_moe_kernel", "triton_tem_fused_all_gather_into_tensor_mm_3", "all_gather_matmul_kernel"],
    "indexing": ["small_gather_kernel", "fsdp::all_gather_copy_in"],
    "norm": ["void reduce_fusion::rms_norm_kernel<half>(AllReduceParams)"],
    "softmax": ["void softmax_kernel<WarpAllReduce<MaxOp>>(float*)"],
    "layout": ["void fbgemm_gpu::permute_2D_data_kernel<int>(int)"],
    "other": ["occlusion_kernel", "chunk_cat_cuda_kernel"],
}


@pytest.mark.parametrize(("name", "category"), [(name, key) for key, names in NAMES.items() for name in names])
def test_names(name, category):
    assert categorise(name) == category


def launching(*launches, steps=2):
    """Each launch is the operators around it from the outermost, the kernel's name and its duration."""
    trace = Kineto()
    for step in range(max(steps, 1)):
        now = 1000 + 10_000 * step
        if steps:
            trace.step(step, now, 10_000)
        for operators, kernel, duration in launches:
            now += 1000
            for depth, operator in enumerate(operators):
                trace.event("cpu_op", operator, now + depth, 50 - 2 * depth)
            trace.kernel(kernel, now + 10, dur=duration)
    return trace


@pytest.mark.parametrize(
    ("operators", "kernel", "category"),
    [
        (["aten::conv2d", "aten::cudnn_convolution"], "ampere_sgemm_128x64_nn", "convolution"),
        (["aten::slow_conv2d_forward", "aten::addmm_"], "Cijk_Alik_Bljk", "convolution"),
        (["aten::cudnn_convolution"], "nchwToNhwcKernel", "layout"),
        (["aten::_convert_weight_to_int4pack"], "sgemm", "gemm"),
        (["aten::scaled_dot_product_attention", "aten::bmm"], "sgemm", "attention"),
        (["aten::_cudnn_attention_backward"], "cudnn::fusion::compute_dot_do_o", "attention"),
        (["SelfAttentionLayerFunction", "aten::mm"], "sgemm", "gemm"),
        (["AttnFuncWithCPAndKVP2P"], "ncclDevKernel_SendRecv", "communication"),
        (["c10d::allreduce_", "record_param_comms"], "mystery", "other"),
        (["ChunkGatedDeltaRuleFunctionBackward"], "mystery", "linear_attention"),
        (["_moe_permute_mask_map", "aten::sort"], "radixSortKVInPlace", "moe_routing"),
        (["vllm::moe_forward"], "bmm_Bfloat16", "gemm"),
        (["aten::embedding_dense_backward"], "cub::DeviceRadixSortKernel", "embedding"),
        (["aten::addmm"], "epilogue::impl::globalKernel", "gemm"),
    ],
)
def test_an_operator_may_say_more_than_the_name(cli, operators, kernel, category):
    path = launching((operators, kernel, 100)).write()
    for by in ("kernel", "category", "operator"):
        assert [row["category"] for row in cli("kernels", path, "--by", by, "--json").json["rows"]] == [category]


def test_an_operator_of_another_thread_says_nothing(cli):
    trace = launching(([], "sgemm", 100))
    trace.event("cpu_op", "aten::cudnn_convolution", 1000, 20_000, tid=2)
    assert cli("kernels", trace.write(), "--json").json["rows"][0]["category"] == "gemm"


def both_uses(convolution_us=300, steps=2):
    return launching((["aten::cudnn_convolution"], "sgemm", convolution_us), (["aten::mm"], "sgemm", 100), steps=steps)


def test_every_command_divides_one_kernel_alike(cli):
    path = both_uses().write()
    expected = {"convolution": 300_000, "gemm": 100_000}
    step = cli("steps", path, "--json").json["ranks"][0]["steps"][0]
    assert {part["part"]: part["time_ns"] for part in step["breakdown"] if part["part"] != "idle"} == expected
    rows = cli("kernels", path, "--by", "category", "--json").json["rows"]
    assert {row["name"]: row["time_ns_per_step"] for row in rows} == expected
    (row,) = cli("kernels", path, "--json").json["rows"]
    assert (row["category"], row["calls"]) == ("convolution", 4)
    cli("export", path, "-o", "kernels.csv", "--table", "kernels")
    rows = csv.DictReader(Path("kernels.csv").read_text().splitlines())
    assert {row["category"]: int(row["time_ns"]) for row in rows if row["step"] == "0"} == expected
    parts = cli("diff", path, both_uses(500).write("new.json"), "--json").json["breakdown"]
    assert {part["part"]: part["delta_ns"] for part in parts} == {"convolution": 200_000, "idle": -200_000, "gemm": 0}


def test_a_report_without_steps_shows_the_operators_category(cli):
    cli("report", both_uses(steps=0).write(), both_uses(500, steps=0).write("new.json"), "-o", "report.html")
    assert "convolution" in Path("report.html").read_text()


def test_a_users_rule_comes_before_the_operator(cli):
    Path("mine.yaml").write_text("products: sgemm\n")
    options = [both_uses().write(), "--json", "--categories", "mine.yaml"]
    assert [row["name"] for row in cli("kernels", "--by", "category", *options).json["rows"]] == ["products"]
    parts = cli("steps", *options).json["ranks"][0]["steps"][0]["breakdown"]
    assert {part["part"] for part in parts} == {"products", "idle"}


def test_the_operators_category_survives_a_baseline_and_a_second_capture():
    def categories(rank):
        return [(rank.category(name), time_ns) for step in rank.steps for name, _, time_ns in step.usage.rows()]

    run = load(both_uses(steps=1).write(), LoadOptions())
    expected = [("gemm", 100_000), ("convolution", 300_000)]
    Path("saved.json").write_bytes(baseline.encode([run]))
    assert categories(baseline.read(Path("saved.json"))[0].ranks[0]) == expected
    whole = Rank(Source("folder"))
    for _ in range(2):
        whole.absorb(load(Path("trace.json"), LoadOptions()).ranks[0])
    assert categories(whole) == 2 * expected


def test_the_built_in_patterns_mean_the_same_in_lower_case():
    assert [pattern for _, pattern in BUILT_IN if re.search(r"\\[A-Z]", pattern)] == []

"""Rooflines from small built files, whose figures can be worked out by hand."""

import csv
import gzip
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from flagprof.analysis.roofline import shapes
from flagprof.model.summary import Launched, Rank, Source
from support import DATA, assert_refused
from synthetic import Kineto

WORK = {"SQ_INSTS_VALU_MFMA_MOPS_BF16": 1000}
READS = {"TCC_EA0_RDREQ_sum": 100, "TCC_EA0_RDREQ_32B_sum": 10, "TCC_BUBBLE_sum": 20}
WRITES = {"TCC_EA0_WRREQ_sum": 50, "TCC_EA0_WRREQ_64B_sum": 40}
ALL = WORK | READS | WRITES
FLOPS, BYTES = 512 * 1000, 128 * 20 + 32 * 10 + 64 * 70 + 64 * 40 + 32 * 10
BF16 = "c10::BFloat16"


def write(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with (gzip.open if str(path).endswith(".gz") else open)(path, "wt", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def row(number, name="k", duration=100, id_column="Dispatch_ID"):
    start = 2**54 + 1
    return {id_column: number, "Kernel_Name": name, "Start_Timestamp": start, "End_Timestamp": start + duration}


def long(counters, *args, **options):
    return [row(*args, **options) | {"Counter_Name": name, "Counter_Value": n} for name, n in counters.items()]


def workload(files=None, **sysinfo):
    write("w/sysinfo.csv", [sysinfo or {"gpu_arch": "gfx942", "gpu_model": "MI300X_A1"}])
    for name, rows in (files or {"pmc_perf.csv": [row(n) | ALL for n in (3, 4, 5)]}).items():
        write(f"w/{name}", rows)
    return "w"


def figures(result):
    return [(p["flops"], p["hbm_bytes"], p["duration_ns"]) for p in result.json["points"]]


@pytest.mark.parametrize(
    "files",
    [
        {"pmc_perf.csv": [row(1) | ALL]},
        {"pmc_perf.csv": long(ALL, 1, duration=90) + long(WORK, 1, duration=110)},
        {"results_0.csv": long(WORK | READS, 1, duration=90), "results_1.csv.gz": long(WORK | WRITES, 1, duration=110)},
        {"pmc_perf.csv": [{"Index": 1, "KernelName": "k [clone .kd]", "BeginNs": "5.0", "EndNs": "105.0"} | ALL]},
    ],
    ids=["wide", "long", "per-pass", "omniperf"],
)
def test_every_layout_gives_the_same_point(cli, files):
    assert figures(cli("roofline", workload(files), "--json")) == [(FLOPS, BYTES, 100)]


def test_gfx950_reads_come_from_the_counters_of_each_size(cli):
    sizes = {"TCC_EA0_RDREQ_128B_sum": 3, "TCC_EA0_RDREQ_64B_sum": 2}
    path = workload({"pmc_perf.csv": [row(1) | ALL | sizes, row(2) | ALL]}, gpu_arch="gfx950")
    assert [p["hbm_read_bytes"] for p in cli("roofline", path, "--json").json["points"]] == [384 + 128 + 320, None]


def test_a_missing_counter_is_not_zero(cli):
    path = workload({"pmc_perf.csv": long(WORK | READS, 1) + long(READS | WRITES, 2)})
    assert figures(cli("roofline", path, "--json")) == [(FLOPS, None, 100), (None, BYTES, 100)]
    assert cli("roofline", path).stdout.count("not measured") >= 2
    Path("w/profiling_config.yaml").write_text("iteration_multiplexing: kernel\n")
    result = cli("roofline", path, "--json")
    assert figures(result) == [(FLOPS, BYTES, 100)] * 2
    assert "borrowed" in result.json["notes"][0]


def test_rocprofv3_passes_are_joined_and_timed_by_a_trace(cli):
    for number, counters in enumerate([WORK, READS | WRITES]):
        rows = [each for n in (1, 2) for each in long(counters, n, id_column="Dispatch_Id")]
        write(f"c/pmc_{number}/{number}7_counter_collection.csv", rows)
    write("trace.csv", [{"Kind": "KERNEL_DISPATCH"} | row(1, duration=40, id_column="Dispatch_Id")])
    result = cli("roofline", "c", "--arch", "gfx942", "--kernel-trace", "trace.csv", "--json")
    assert figures(result) == [(FLOPS, BYTES, 40), (FLOPS, BYTES, None)]


def test_a_workload_that_counts_from_zero_is_aligned_with_its_trace(cli):
    path = workload({"pmc_perf.csv": [row(n) | ALL for n in (0, 1)]})
    write("trace.csv", [row(n, duration=10 * n, id_column="Dispatch_Id") for n in (1, 2)])
    assert [each[2] for each in figures(cli("roofline", path, "--kernel-trace", "trace.csv", "--json"))] == [10, 20]


def test_hipprof_counters_are_listed(cli):
    write("p.csv", [{"Index": 0, "KernelName": "k", "grd": 64, "A[0]": 2, "A[1]": 3, "BeginNs": 1, "EndNs": 8}])
    (point,) = cli("roofline", "p.csv", "--json").json["points"]
    assert (point["counters"], point["duration_ns"], point["flops"]) == ({"A": 5}, 7, None)
    assert_refused(cli("roofline", "p.csv", "-o", "p.png"), "no point and no roof")


def test_roofs_come_from_flags_then_the_workload_then_the_table(cli):
    def point(*flags):
        return cli("roofline", "w", "--json", *flags).json["points"][0]

    workload()
    assert point()["fraction_of_roof"] == pytest.approx(BYTES / 100 / 5300)
    write("w/roofline.csv", [{"device": 0, "HBMBw": 1000, "MFMABF16Flops": 10240, "L2Bw": 0}])
    assert (point()["fraction_of_roof"], point()["bound"], point()["above_roof"]) == (0.5, "compute", False)
    assert point("--peak-tflops", 2.56)["above_roof"]
    assert "ABOVE ROOF" in cli("roofline", "w", "--peak-gbps", 1).stdout
    assert figures(cli("roofline", "w", "--json", "--by-kernel")) == [(3 * FLOPS, 3 * BYTES, 300)]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--dispatch 4 --dispatch 9", "no dispatch 9. It has: 3-5"),
        ("--dispatch x", "dispatch"),
        ("--kernel (", "no regular expression"),
        ("--kernel other", "matches"),
        ("--step 1", "no steps"),
        ("--device Z1", "MI300X"),
        ("--arch gfx1", "gfx942"),
        ("--peak-gbps nan", "positive"),
        ("--roofs absent.csv", "absent.csv"),
        ("--roofs w/sysinfo.csv", "no roof"),
        ("--kernel-trace w/sysinfo.csv", "no kernel trace"),
        ("-o plot.gif", ".svg"),
        ("-o w", ".svg"),
    ],
)
def test_bad_flags_are_refused(cli, flags, phrase):
    assert_refused(cli("roofline", workload(), *flags.split()), phrase)


def test_bad_files_are_refused(cli):
    assert_refused(cli("roofline", "absent"), "does not exist")
    assert_refused(cli("roofline", DATA / "eager_and_graph.json.gz", "--dispatch", 1), "needs counters")
    assert_refused(cli("roofline", workload({"pmc_perf.csv": [row(1) | dict.fromkeys(WORK, "x")]})), "plain number")
    Path("w/pmc_perf.csv").write_text("Dispatch_ID,Kernel_Name\n")
    assert_refused(cli("roofline", "w"), "no dispatch")


def test_names_are_literal_and_nothing_is_overwritten(cli):
    names = ["</script><img src=x onerror=alert(1)>", "=1+1", "[/red]", "$x^$", "_Z3foo"]
    path = workload({"pmc_perf.csv": [row(n, name) | ALL for n, name in enumerate(names * 2)]})
    table = cli("roofline", path, "-o", "p.svg").stdout
    drawn = "".join(ElementTree.parse("p.svg").getroot().itertext())
    assert all(name in table and name in drawn for name in names)
    assert len(cli("roofline", path, "--kernel", "$x^$", "--json", "-o", "p.png").json["points"]) == 2
    before = Path("p.svg").read_bytes()
    assert_refused(cli("roofline", path, "--dispatch", 1, "-o", "p.svg"), "--force")
    assert Path("p.svg").read_bytes() == before
    assert cli("roofline", path, "--dispatch", 1, "-o", "p.svg", "--force").returncode == 0


def modelled(*launches, causal=False):
    rank = Rank(Source("built"))
    for operator, dims, kernel, calls in launches:
        at = len(rank.names)
        rank.names += [operator, json.dumps([dims, [BF16] * len(dims)]), kernel]
        rank.launched.append(Launched(at, at + 1, at + 2, {-1: (calls, 10)}))
    return shapes.points([rank], causal)


def test_a_product_counts_its_helper_kernels_time_but_not_their_calls():
    dims = [[8], [2, 4], [4, 8]]
    (point,) = modelled(
        *[("aten::addmm", dims, *each) for each in [("gemm_nn", 2), ("gemm_nt", 1), ("splitKreduce", 2)]]
    )
    assert (point.calls, point.flops, point.traffic, point.duration_ns) == (3, 3 * 128, {"HBM": 3 * 2 * 56}, 30)


def test_attention_in_both_layouts():
    forward = "aten::_flash_attention_forward", [[1, 16, 2, 8]] * 3, "k", 1
    backward = "aten::_scaled_dot_product_cudnn_attention_backward", [[1, 2, 16, 8]] * 4, "k", 1
    assert [point.flops for point in modelled(forward, backward)] == [4 * 2 * 256 * 8, 10 * 2 * 256 * 8]
    assert modelled(forward, causal=True)[0].flops == 4 * 2 * 136 * 8


def test_a_convolution_takes_its_stride_from_its_backward_pass():
    image, weight, output = [1, 4, 8, 8], [6, 4, 3, 3], [1, 6, 4, 4]
    forward = "aten::cudnn_convolution", [image, weight, []], "k", 1
    both = modelled(forward, ("aten::convolution_backward", [output, image, weight], "k", 1))
    assert [point.flops for point in both] == [2 * 96 * 36, 4 * 96 * 36]
    assert "stride 1" in modelled(forward)[0].assumption


@pytest.mark.parametrize("dims", [[], [[]], [[2, 3], [4, 5]], [[[1]], ["x"], 3], [[], [], []]])
@pytest.mark.parametrize("operator", ["mm", "convolution_backward", "cudnn_convolution", "_flash_attention_forward"])
def test_odd_shapes_give_no_point(operator, dims):
    assert modelled((f"aten::{operator}", dims, "k", 1)) == []


def recorded(operator, dims, *calls):
    """Each call is the values of the inputs that follow the tensors."""
    trace = Kineto()
    for index, values in enumerate(calls):
        inputs = {
            "Input Dims": dims + [[]] * len(values),
            "Input type": [BF16] * len(dims) + ["Scalar"] * len(values),
            "Concrete Inputs": [""] * len(dims) + values,
        }
        trace.event("cpu_op", operator, 100 * index + 10, 50, **inputs)
        trace.kernel("k", 100 * index + 20, dur=20 - index)
    return trace.write()


def work(cli, path, *flags):
    return [(point["flops"], point["assumption"]) for point in cli("roofline", path, "--json", *flags).json["points"]]


def test_a_convolution_uses_its_recorded_padding_stride_and_dilation(cli):
    dims = [[1, 4, 9, 9], [6, 4, 3, 3]]
    calls = ["[0, 0]", "[3, 3]", "[1, 1]", "1"], ["[1, 0]", "[1, 1]", "[1, 2]", "1"]
    path = recorded("aten::cudnn_convolution", dims, *calls)
    assert work(cli, path) == [(2 * 6 * 3 * 3 * 36, None), (2 * 6 * 9 * 5 * 36, None)]
    assert cli("export", path, "-o", "again.json").returncode == 0
    assert work(cli, "again.json") == work(cli, path)
    path = recorded("aten::_conv_depthwise2d", [dims[0], [4, 1, 3, 3]], ["[3, 3]", "", "[2, 2]", "[1, 1]", "[1, 1]"])
    assert work(cli, path) == [(2 * 4 * 5 * 5 * 9, None)]


@pytest.mark.parametrize("stride", ["[0, 0]", "", None])
def test_a_stride_that_cannot_be_used_is_assumed(cli, stride):
    path = recorded("aten::cudnn_convolution", [[1, 4, 9, 9], [6, 4, 3, 3]], ["[0, 0]", stride, "[1, 1]"])
    assert "stride 1" in work(cli, path)[0][1]


def test_a_convolution_counts_only_the_gradients_that_were_asked_for(cli):
    masks = ["[True, True, False]"], ["[False, True, True]"], ["[False, False, True]"]
    path = recorded("aten::convolution_backward", [[1, 6, 4, 4], [1, 4, 8, 8], [6, 4, 3, 3]], *masks)
    assert work(cli, path) == [(4 * 96 * 36, None), (2 * 96 * 36, None)]


@pytest.mark.parametrize(
    ("operator", "causal", "unmasked"),
    [
        ("aten::_flash_attention_forward", "16 16 0. True False 0.125", "16 16 0.1 False True 0.125"),
        ("aten::_efficient_attention_forward", "0. 1 False", "0. 0 True"),
        ("aten::_cudnn_attention_forward", "16 16 False 1e-05 True False", "16 16 True 0. False True"),
        ("flash_attn::_flash_attn_forward", "0. 0.125 True -1 -1", "0. 0.125 False -1 -1"),
    ],
)
def test_attention_uses_its_recorded_mask(cli, operator, causal, unmasked):
    path = recorded(operator, [[1, 16, 16, 8]] * 3, causal.split(), unmasked.split())
    half, whole = (4 * 16 * pairs * 8 for pairs in (136, 256))
    assert work(cli, path) == [(half, None), (whole, None)]
    assert work(cli, path, "--causal") == [(half, None), (half, "attention is causal")]


def test_a_workload_with_no_roofline_counter_lists_those_that_it_has(cli):
    path = workload({"pmc_perf.csv": [row(1, "k (.kd)") | {"CPC_ME1_BUSY": 7, "obj_1": "0x7f", "wave_size_1": 64}]})
    (point,) = cli("roofline", path, "--json").json["points"]
    assert (point["name"], point["counters"]) == ("k", {"CPC_ME1_BUSY": 7})


def test_times_with_no_dispatch_are_no_damage(cli):
    assert_refused(cli("roofline", workload({"pmc_perf.csv": [row("", "")] * 2})), "no dispatch")
    assert_refused(cli("roofline", workload({"pmc_perf.csv": [row("", "") | ALL]})), "no Dispatch_ID")


def test_timestamps_that_lost_their_digits_give_no_duration(cli):
    spans = ("8.1097E+14", "8.1098E+14"), ("8.1097000000001E+14", "8.1097000000051E+14")
    rows = [row(n) | ALL | {"Start_Timestamp": start, "End_Timestamp": end} for n, (start, end) in enumerate(spans)]
    assert [each[2] for each in figures(cli("roofline", workload({"pmc_perf.csv": rows}), "--json"))] == [None, 500]

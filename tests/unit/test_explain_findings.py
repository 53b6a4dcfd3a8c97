"""Each kind of finding, on a planted fault and on its healthy twin. The predicted gain is the simulated one."""

from dataclasses import replace

import pytest
from one_gpu import Trainer

from simulation import QUIET, Job
from support import ask

SQUARE = [[4096, 4096], [4096, 4096]]
SCORES = [64, 1024, 1024]


def layers(trainer, count=20):
    for _ in range(count):
        trainer.product(SQUARE, 1000)


def then_layers(before):
    def step(trainer):
        before(trainer)
        layers(trainer)

    return step


def reading_each(trainer):
    layers(trainer)
    for _ in range(200):
        trainer.item()
    layers(trainer)


def reading_none(trainer):
    layers(trainer, 40)


def small_kernels(host_us):
    def step(trainer):
        for _ in range(300):
            trainer.kernel("elementwise", 10, host_us=host_us)

    return step


def output_layer(vocabulary, microseconds):
    return then_layers(lambda trainer: trainer.product([[4096, 4096], [4096, vocabulary]], microseconds))


def attention_by_hand(trainer):
    for _ in range(4):
        trainer.product([[64, 1024, 64], [64, 64, 1024]], 400, "aten::bmm")
        with trainer.operator("aten::masked_fill_", SCORES, [1024, 1024]):
            trainer.kernel("elementwise", 1500)
        with trainer.operator("aten::_softmax", SCORES):
            trainer.kernel("softmax_warp_forward", 1000)
        trainer.product([SCORES, [64, 1024, 64]], 400, "aten::bmm")


def attention_fused(trainer):
    """Its two products have an eighth of the FLOPs of a layer's, and run at half the speed."""
    for _ in range(4):
        trainer.kernel("flash_fwd_kernel", 250)


ON_ONE_GPU = {
    "input": (then_layers(lambda trainer: trainer.pause(9000, "phase:data")), layers, "data loader"),
    "gc": (then_layers(lambda trainer: trainer.pause(9000, "garbage collection, generation 2")), layers, "garbage"),
    "host": (then_layers(lambda trainer: trainer.pause(9000, "log_metrics")), layers, "log_metrics"),
    "copy": (then_layers(lambda trainer: trainer.copy_in(9000)), layers, "Pageable"),
    "sync": (reading_each, reading_none, "200 blocking calls"),
    "launch_bound": (small_kernels(100), small_kernels(5), "300 kernels"),
    "unaligned": (output_layer(8191, 12_000), output_layer(8192, 2000), "8,191"),
    "unfused": (then_layers(attention_by_hand), then_layers(attention_fused), "1,024 by 1,024"),
}


def explained(step, between=None):
    trainer = Trainer()
    period_us = trainer.train(step, between)
    return ask("explain", trainer.write(), "--no-cache"), period_us * 1000


def kinds(answer):
    return [finding["kind"] for finding in answer["findings"]]


def test_a_pause_inside_a_collectives_call_is_not_sent_to_another_thread():
    label = "collective:all_reduce group=1 ranks=0,1 backend=nccl bytes=8"
    answer, _ = explained(then_layers(lambda trainer: trainer.pause(9000, label)))
    (finding,) = [each for each in answer["findings"] if each["kind"] == "host"]
    assert "in its calls of all_reduce" in finding["evidence"]
    assert "another thread" not in finding["fix"]


@pytest.mark.parametrize("kind", ON_ONE_GPU)
def test_a_fault_on_one_gpu_comes_first_with_the_gain_of_its_fix(kind):
    faulty, fixed, evidence = ON_ONE_GPU[kind]
    before, before_ns = explained(faulty)
    after, after_ns = explained(fixed)
    first = before["findings"][0]
    assert (first["kind"], first["is_bound"], first["ranks"]) == (kind, False, [])
    assert evidence in first["evidence"]
    assert first["gain_ns"] == pytest.approx(before_ns - after_ns, rel=0.05)
    assert kinds(after) == []


def test_time_between_steps():
    before, before_ns = explained(layers, between=lambda trainer: trainer.pause(9000, "save_checkpoint"))
    _, after_ns = explained(layers)
    (finding,) = before["findings"]
    assert finding["kind"] == "between_steps"
    assert "9.0 ms" in finding["evidence"] and "save_checkpoint" in finding["evidence"]
    assert finding["gain_ns"] == pytest.approx(before_ns - after_ns, rel=0.02)


@pytest.mark.parametrize("name", ["phase:data", "garbage collection, generation 2", None])
def test_a_pause_behind_queued_kernels_gains_nothing(name):
    def step(trainer):
        layers(trainer)
        trainer.pause(9000, name)
        layers(trainer)

    answer, _ = explained(step)
    assert answer["findings"] == answer["minor_findings"] == []


def test_a_pause_in_one_step_says_so():
    numbers = iter(range(4))
    answer, _ = explained(then_layers(lambda trainer: trainer.pause(40_000 if next(numbers) == 2 else 0)))
    (finding,) = answer["findings"]
    assert finding["gain_ns"] == pytest.approx(10e6, rel=0.02)
    assert "in 1 of 4 steps" in finding["evidence"]


def test_a_narrow_product_is_not_called_unaligned():
    answer, _ = explained(output_layer(3, 5000))
    assert kinds(answer) == []


def test_without_shapes_an_unaligned_kernel_has_only_a_bound():
    name = "cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_tn_align1"
    (finding,) = explained(then_layers(lambda trainer: trainer.kernel(name, 9000)))[0]["findings"]
    assert (finding["kind"], finding["is_bound"]) == ("unaligned", True)


def test_a_blocking_call_is_named_by_its_line():
    def step(trainer):
        for _ in range(100):
            with trainer.range("blocking call at optimizer/clip.py:31"):
                trainer.item()
        layers(trainer, 5)

    assert "100% at optimizer/clip.py:31" in explained(step)[0]["findings"][0]["evidence"]


JOB = Job(tensor=2, pipeline=2, data=3, microbatches=8, noise=QUIET)
UNEVEN = {(step, step % 3): 1.6 for step in range(4)}
EVEN = {(step, replica): 1.2 for step in range(4) for replica in range(3)}
IN_A_JOB = {
    "slow GPU": ("straggler", {"slower": {3: 1.5}}, {}, [3], 0),
    "slow host": ("straggler", {"sleeps": {8: 9000}}, {}, [8], 1),
    "slow loader": ("straggler", {"loads": {2: 15_000}}, {}, [2], 0),
    "slow stage": ("slow_stage", {"layers": {0: 1, 1: 3}}, {}, list(range(6, 12)), 1),
    "lengths": ("uneven_work", {"lengths": UNEVEN}, {"lengths": EVEN}, list(range(12)), None),
    "link": ("slow_link", {"slow_links": {(2, 3): 20}}, {}, [2, 3], None),
}


def priced(answer):
    return [finding for finding in answer["findings"] if not finding["is_bound"]]


@pytest.mark.parametrize("fault", IN_A_JOB)
def test_a_fault_in_a_job_comes_first_with_the_gain_of_its_fix(fault):
    kind, faulty, fixed, ranks, stage = IN_A_JOB[fault]
    before = ask("explain", replace(JOB, **faulty).write("before"))
    after = ask("explain", replace(JOB, **fixed).write("after"))
    first = before["findings"][0]
    assert (first["kind"], first["ranks"], first["stage"]) == (kind, ranks, stage)
    assert first["gain_ns"] == pytest.approx(before["wall_ns"] - after["wall_ns"], rel=0.1)
    assert priced(after) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_job_with_noise_has_only_its_bubble_and_its_transfers(seed):
    answer = ask("explain", Job(seed=seed).write())
    assert answer["replayed_ns"] == pytest.approx(answer["wall_ns"], rel=0.01)
    assert kinds(answer)[0] == "bubble"
    assert priced(answer) == []


def test_the_bubble_is_at_most_the_filling_and_the_draining():
    job = Job(tensor=1, pipeline=4, data=1, microbatches=4, noise=QUIET)
    first = ask("explain", job.write())["findings"][0]
    assert (first["kind"], first["is_bound"]) == ("bubble", True)
    assert first["gain_ns"] == pytest.approx((job.step_us - job.work_us) * 1000, rel=0.1)


def test_exposed_transfers_gain_what_instant_ones_would():
    job = Job(tensor=1, pipeline=1, data=2, microbatches=1, noise=QUIET)
    before = ask("explain", job.write("before"))
    after = ask("explain", replace(job, slow_links={(0, 1): 0.01}).write("after"))
    (finding,) = before["findings"]
    assert finding["kind"] == "exposed_communication"
    assert "--overlap-grad-reduce" in finding["fix"]
    assert finding["gain_ns"] == pytest.approx(before["wall_ns"] - after["wall_ns"], rel=0.05)
    assert kinds(after) == []


def test_a_lone_stages_wait_for_its_neighbours_is_not_priced_as_transfer():
    answer = ask("explain", Job(tensor=1, pipeline=4, data=1, noise=QUIET).write(ranks=[1]))
    assert all("pipeline" not in finding["evidence"] for finding in answer["findings"])
    assert {"bubble", "straggler"} <= {each["kind"] for each in answer["not_checked"]}
    assert "3 rank(s) of the job are not here" in " ".join(answer["warnings"])

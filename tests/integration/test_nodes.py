"""Jobs of two nodes. tools/cluster_check.py runs the same through a real sshd and a real Slurm."""

import json
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from support import (
    BARE_LOOP,
    FLAGPROF,
    LOOP,
    TESTS,
    ask,
    assert_refused,
    counted_steps,
    finish,
    flagprof,
    processes_in,
    start,
    start_torchrun,
    wait_for,
    window,
)

OWN_DISK = "/proc/self/cwd/profile"
"""A run directory that is another folder for a node whose `before_start` changes the current folder."""


@pytest.fixture
def ssh(monkeypatch):
    monkeypatch.setenv("PATH", f"{TESTS / 'standins' / 'ssh'}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def slurm(monkeypatch):
    monkeypatch.setenv("PATH", f"{TESTS / 'standins' / 'slurm'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "one,two")


def experiment(entrypoint=LOOP, hosts="one slots=1\ntwo slots=2\n", top=None, experiment=None, **model):
    Path("my hosts").write_text(hosts)
    runner = {"hostfile": "my hosts", "master_addr": "127.0.0.1"}
    config = {
        "experiment": {"task": {"entrypoint": str(entrypoint)}, "runner": runner} | (experiment or {}),
        "train": {"model": {"profile": True, "profile_step_start": 1, "profile_step_end": 4} | model},
    }
    Path("job.yaml").write_text(json.dumps(config | (top or {})))
    return "job.yaml"


def captured():
    return {rank["rank"]: counted_steps(rank) for rank in ask("steps", "profile")["ranks"]}


def test_two_torchrun_agents_make_one_run(vendors, cli):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    agents = [
        start_torchrun(
            BARE_LOOP,
            *window(1, 3, "--profiler=hipprof", "--profile-ranks=one_per_node"),
            options=["--nnodes=2", f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"],
        )
        for node in (0, 1)
    ]
    assert [finish(agent).returncode for agent in agents] == [0, 0]
    assert captured() == {0: [1, 2], 2: [1, 2]}
    assert ask("steps", "profile")["other_runs"] == []

    shutil.rmtree(next(Path("profile").glob("*/rank2-*")))
    result = cli("steps", "profile", "--json", "--check")
    assert (result.json["missing_ranks"], result.returncode) == ([2], 1)


def test_a_hostfile_job_traces_ranks_on_both_nodes(ssh, tmp_path):
    """The first node shares the launcher's disk, and the second does not."""
    commands = {"cmds": {"before_start": 'if [ "$FAKE_HOST" = two ]; then mkdir disk && cd disk; fi'}}
    result = flagprof("run", experiment(experiment=commands, profile_ranks=[0, "last"], profile_dir=OWN_DISK))
    assert result.returncode == 0, result.stderr
    assert captured() == {0: [1, 2, 3], 2: [1, 2, 3]}
    assert "[two] [flagprof] rank 2 step 3" in result.stdout
    assert "rank 2 step 3" in next(Path("profile").glob("*/logs/node1-two.log")).read_text()
    assert len(list(Path("disk").glob("profile/*/rank2-*"))) == 1
    assert processes_in(tmp_path) == []


def test_under_slurm_the_files_of_all_nodes_come_over_one_stream(slurm):
    Path("write.py").write_text(
        "import os, pathlib\n"
        "(folder,) = pathlib.Path('profile').glob('*/rank*')\n"
        "(folder / 'trace').write_bytes(os.urandom(1_000_000))\n"
        "print('long ' * 1000)"
    )
    commands = {"cmds": {"before_start": "mkdir disk$SLURM_PROCID && cd disk$SLURM_PROCID"}}
    config = experiment(Path("write.py").absolute(), experiment=commands, profile_dir=OWN_DISK)
    result = flagprof("run", config, "experiment.runner.hostfile=null", env={"SLURM_LABELIO": 1})
    assert result.returncode == 0, result.stderr
    for rank, host in enumerate(["one", "two"]):
        assert f"[{host}] {'long ' * 1000}\n" in result.stdout
        (original,) = Path(f"disk{rank}").glob(f"profile/*/rank{rank}-*/trace")
        assert original.relative_to(f"disk{rank}").read_bytes() == original.read_bytes()
    assert sorted(path.name for path in Path("profile").glob("*/logs/*")) == ["node0-one.log", "node1-two.log"]
    assert list(Path("profile").glob("*/.*")) == []


def test_each_node_gets_its_own_values_as_typed_and_before_start_stands_in_no_process_list(ssh):
    Path("show.py").write_text(
        "import json, os, sys\njson.dump([sys.argv[1:], *map(os.getenv, 'ABC')], open(os.environ['RANK'], 'w'))"
    )
    awkward = "a b 'c' \"d\" $HOME `e` \\ é"
    envs = {"A": awkward, "B": 1, "device_type_specific": {"dcu": {"B": 2}}, "node_specific": {"one": {"B": 3}}}
    before_start = "cat /proc/[0-9]*/cmdline >> processes 2>/dev/null\nexport C='open sesame'; echo noise"
    config = experiment(
        "show.py",
        hosts="\ufeff# cluster\r\none\tslots=1 type=dcu  # first\r\n\r\ntwo slots=1 type=dcu\r\n",
        top={"node_specific": {"two": {"size": 2}}},
        experiment={"envs": envs, "cmds": {"before_start": before_start}},
        name=awkward,
        size=1,
    )
    assert flagprof("run", config).returncode == 0
    assert json.loads(Path("0").read_text()) == [["--name", awkward, "--size", "1"], awkward, "3", "open sesame"]
    assert json.loads(Path("1").read_text()) == [["--name", awkward, "--size", "2"], awkward, "2", "open sesame"]
    processes = Path("processes").read_bytes()
    assert b"flagprof.runner.agent" in processes
    assert b"open sesame" not in processes


@pytest.mark.parametrize(
    ("signal_to_launcher", "status"),
    [(None, 1), (signal.SIGINT, 130), (signal.SIGKILL, -9)],
    ids=["a node fails", "ctrl-c", "the launcher is killed"],
)
def test_all_nodes_stop_together(ssh, signal_to_launcher, status, tmp_path):
    Path("wait.py").write_text(
        "import os, pathlib, time\n"
        "pathlib.Path(os.environ['RANK']).touch()\n"
        "while not (os.path.exists('fail') and os.environ['RANK'] == '2'): time.sleep(0.05)\n"
        "raise SystemExit(3)"
    )
    process = start(*FLAGPROF, "run", experiment("wait.py"), start_new_session=True)
    wait_for(lambda: all(Path(rank).exists() for rank in "012"))
    a_node_fails = signal_to_launcher is None
    if a_node_fails:
        Path("fail").touch()
    else:
        os.killpg(process.pid, signal_to_launcher)
    result = finish(process)
    assert result.returncode == status
    assert ("two failed with status 1" in result.stderr) == a_node_fails
    wait_for(lambda: not processes_in(tmp_path))


@pytest.mark.parametrize(
    ("hosts", "phrase"),
    [
        ("one slots=1\ntwo 8", "line 2, is 'two 8'"),
        ("one slots=1\none slots=1", "a second time"),
        ("one slots=1 type=a\ntwo slots=1", "Give every host one"),
        ("-oProxyCommand=x slots=1", "line 1"),
        ("# nothing", "names no host"),
    ],
)
def test_a_bad_hostfile_is_refused(ssh, cli, hosts, phrase):
    assert_refused(cli("run", experiment(hosts=hosts)), phrase)
    assert not Path("profile").exists()


def test_an_unreachable_host_is_named_before_training(ssh, tmp_path):
    result = flagprof("run", experiment(hosts="one slots=1\nunreachable slots=1"))
    assert_refused(result, "unreachable: The connection ended with status 255: ssh: Could not resolve")
    assert list(Path().glob("profile/*/rank*")) == []
    assert processes_in(tmp_path) == []


@pytest.mark.parametrize(
    ("before_start", "phrase"), [("python3() { false; }", "has no flagprof"), ("false", "before_start failed")]
)
def test_a_node_that_is_not_ready_is_named(ssh, before_start, phrase):
    only_on_two = f'if [ "$FAKE_HOST" = two ]; then {before_start}; fi'
    result = flagprof("run", experiment(experiment={"cmds": {"before_start": only_on_two}}))
    assert_refused(result, "  two: ", phrase)
    assert "  one" not in result.stderr


def test_a_flagscale_experiment_dry_runs_as_it_is(cli):
    Path("train").mkdir()
    Path("train/7b.yaml").write_text(
        "system: {checkpoint: {save_interval: 5}, logging: {log_dir: x, wandb_project: '${experiment.exp_name}'}}\n"
        "model: {profile: True, profile-step-start: 5, profile_ranks: 7, optimizer: {lr: 3.0e-4}, swiglu: true}\n"
        "data: {data_path: '${data_path:??}'}\n"
    )
    Path("top.yaml").write_text(
        "defaults: [{train: 7b}, _self_]\naction: run\nhydra: {run: {dir: '${experiment.exp_dir}/hydra'}}\n"
        "experiment:\n  exp_name: a\n  exp_dir: /tmp\n  task: {backend: megatron, entrypoint: train_gpt.py}\n"
        "  runner: {nnodes: 1, hostfile: null, enable_monitoring: true}\n"
        "  envs:\n    CUDA_VISIBLE_DEVICES: 0,1,2,3,4,5,6,7\n"
    )
    result = cli("run", "top.yaml", "--dry-run", "--json")
    assert [rank["window"] for rank in result.json["ranks"]] == [None] * 7 + [{"start": 5, "end": 12}]
    assert " ".join(result.json["ranks"][0]["command"][3:]) == (
        "--save-interval 5 --save /tmp/checkpoints --load /tmp/checkpoints --wandb-project a --tensorboard-dir "
        "/tmp/tensorboard --wandb-save-dir /tmp/wandb --lr 0.0003 --swiglu --data-path ${data_path:??}"
    )
    assert "enable_monitoring" in result.stderr
    assert_refused(cli("run", "top.yaml"), "train.data.data_path has no value")


CHECKPOINTING = """
import os, signal, time
def save(*_):
    open("checkpoint" + os.environ["RANK"], "a").write("saved")
signal.signal(signal.SIGUSR1, save)
open("ready" + os.environ["RANK"], "w").close()
while not all(os.path.exists(f"checkpoint{rank}") for rank in range(int(os.environ["WORLD_SIZE"]))):
    time.sleep(0.05)
"""


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("handled", [None, "SIGTERM,SIGINT,SIGUSR1"], ids=["by the ranks", "by torchrun"])
def test_the_notice_of_a_time_limit_reaches_every_rank_once(ssh, nodes, handled, tmp_path):
    Path("train.py").write_text(CHECKPOINTING)
    config = experiment("train.py", "one slots=1\ntwo slots=1\n", profile_ranks=0)
    overrides = []
    if nodes == 1:
        overrides += ["experiment.runner.hostfile=null", "+experiment.runner.nproc_per_node=2"]
    if handled:
        overrides.append(f"+experiment.runner.signals_to_handle='{handled}'")
    process = start(*FLAGPROF, "run", config, *overrides)
    wait_for(lambda: len(list(Path().glob("ready*"))) == 2)
    process.send_signal(signal.SIGUSR1)
    result = finish(process)
    assert [path.read_text() for path in Path().glob("checkpoint*")] == ["saved"] * 2
    assert (result.returncode != 0) == bool(handled)
    assert processes_in(tmp_path) == []

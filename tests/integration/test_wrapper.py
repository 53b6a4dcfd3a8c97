"""The script cannot tell the wrapper from Python."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import LOOP, ROOT, ask, assert_refused, counted_steps, manifests, only_rank, run, torchrun, window, wrapped

PROBE = """
import json, os, signal, sys
print(json.dumps({
    "name": __name__, "file": __file__, "spec": __spec__ and __spec__.name, "argv": sys.argv, "path": sys.path,
    "executable": sys.executable, "flags": list(sys.flags), "stdin": sys.stdin.read(),
    "env": {name: value for name, value in os.environ.items() if name not in ("_", "FLAGPROF_UNSELECTED")},
    "sitecustomize": getattr(sys.modules.get("sitecustomize"), "__file__", None),
    "handlers": [str(signal.getsignal(number)) for number in (signal.SIGTERM, signal.SIGINT)],
}))
"""
TWO_RANKS = {"RANK": 1, "WORLD_SIZE": 2}


@pytest.mark.parametrize("program", [["my dir/probe.py"], ["-m", "probe"], ["-X", "utf8", "probe.py"]])
@pytest.mark.parametrize(("selected", "manifest_count"), [("0", 0), ("1", 1)], ids=["another rank", "this rank"])
@pytest.mark.parametrize("search_path", [None, "custom"])
def test_the_script_sees_plain_python(program, selected, manifest_count, search_path):
    for name, text in {"probe.py": PROBE, "my dir/probe.py": PROBE, "custom/sitecustomize.py": ""}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    env = dict(TWO_RANKS)
    if search_path:
        env["PYTHONPATH"] = search_path
    options = {"env": env, "stdin": subprocess.DEVNULL}
    own = ["a b", "--lr", "$1", "--", "--profile"]
    plain = run(sys.executable, "-u", *program, *own, **options)
    ours = wrapped(*program, "--profile", "--profile-ranks", selected, *own, **options)
    expected, seen = json.loads(plain.stdout), json.loads(ours.stdout)
    assert os.path.samefile(seen.pop("executable"), expected.pop("executable"))
    assert seen == expected
    assert len(manifests()) == manifest_count


@pytest.mark.parametrize("code", ["raise SystemExit(7)", "1/0", "def f(:", "import os; os.kill(os.getpid(), 15)"])
def test_exit_status_and_traceback_are_the_scripts(code):
    Path("train.py").write_text(code)
    plain = run(sys.executable, "train.py")
    ours = wrapped("train.py", "--profile")
    assert ours.returncode == plain.returncode
    assert [line for line in ours.stderr.splitlines() if "[flagprof]" not in line] == plain.stderr.splitlines()


def test_children_are_not_wrapped():
    code = "import os; print(os.environ.get('PYTHON_EXEC')); os.system('python3 -c pass')"
    assert wrapped("-c", code, "--profile", env={"PYTHON_EXEC": "x"}).stdout == "None\n"
    assert len(manifests()) == 1


def test_the_shim_runs_a_checkout():
    shim = run(
        ROOT / "launch" / "flagprof-python", "-c", "print(1)", "--profile", env={"FLAGPROF_PYTHON": sys.executable}
    )
    assert (shim.stdout, len(manifests())) == ("1\n", 1)


def test_scripts_of_earlier_installs_still_start_the_wrapper():
    script = "import sys; from flagprof.attach.wrapper import main; sys.exit(main())"
    result = run(sys.executable, "-c", script, "-c", "print(1)", "--profile")
    assert (result.stdout, len(manifests())) == ("1\n", 1)


def test_flags_win_over_overrides_and_those_over_the_file():
    Path("c.yaml").write_text("a: {profile: true, profile_step_start: 1, profile_step_end: 2, profile_dir: out}")
    words = ["a.profile_step_end=8", "a.profile_step_start=3", "--profile_step_start", "5"]
    result = wrapped("-c", "import sys; print(sys.argv[1:])", *words, env={"FLAGPROF_CONFIG": "c.yaml"})
    assert result.stdout == f"{words[:2]}\n"
    assert manifests("out")[0]["plan"]["window"] == {"start": 5, "end": 8, "every": None}


def test_secrets_and_variables_stay_out_of_the_run_directory():
    words = ["--hf-token", "hunter2", "--api-key=hunter2", "--url", "s3://me:hunter2@host", "--tokenizer-type", "bpe"]
    wrapped("-c", "pass", "--profile", *words, env={"PASSWORD": "hunter2"})
    assert "hunter2" not in json.dumps(manifests())
    assert "bpe" in manifests()[0]["command"]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (window(5, 5), "empty"),
        (["--profile", "--profile-ranks", "0", "2"], "Choose from 0 to 0"),
        (["--profile", "--profile-step-strat", "3"], "Did you mean --profile-step-start"),
        (["--profile", "--use-pytorch-profiler", "--use-hipprof-profiler"], "Keep one"),
        (["--profile", "--profile-dir", "/proc/nowhere"], "cannot be written"),
    ],
)
def test_bad_flags_stop_the_rank_before_the_script(flags, phrase):
    result = wrapped("-c", "print('trained')", *flags)
    assert_refused(result, phrase)
    assert result.stdout == ""


@pytest.mark.parametrize("options", [["-uI"], ["-Es"], ["-X", "utf8", "-BS"], ["-Wignore", "-I"]])
def test_python_options_that_shut_flagprof_out_are_refused(options):
    Path("train.py").write_text("print('trained')")
    result = wrapped(*options, "train.py", "--profile")
    assert_refused(result, "keeps flagprof from attaching")
    assert result.stdout == ""


@pytest.mark.parametrize(
    "program", [["-Bm", "train"], ["-mtrain"], ["-BX", "utf8", "-WI", "train.py"], ["--", "train.py"]]
)
def test_python_options_that_are_joined(program):
    Path("train.py").write_text("import sys; print(sys.argv[1:], 'flagprof' in sys.modules)")
    assert wrapped(*program, "--profile", "-I").stdout == "['-I'] True\n"


AGAIN = """
import os, runpy, sys
if "AGAIN" not in os.environ:
    os.putenv("AGAIN", "1")
    {exec}
assert "FLAGPROF_ATTACH" not in os.environ
runpy.run_path({loop!r}, run_name="__main__")
"""


@pytest.mark.parametrize(
    "call",
    [
        "os.execv(sys.executable, [sys.executable, *sys.argv])",
        "os.execvpe('env', ['env', sys.executable, *sys.argv, '--steps=5'], {**os.environ, 'AGAIN': '1'})",
        "os.execve(os.open(sys.executable, 0), [sys.executable, *sys.argv], {**os.environ, 'AGAIN': '1'})",
    ],
)
def test_a_script_that_executes_itself_again_is_profiled(call):
    Path("train.py").write_text(AGAIN.format(exec=call, loop=str(LOOP)))
    assert wrapped("train.py", *window(1, 3)).returncode == 0
    rank = only_rank()
    assert (counted_steps(rank), rank["completeness"], rank["warnings"]) == ([1, 2], "complete", [])


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("os.execv(sys.executable, [sys.executable, '-E', *sys.argv])", "-E option"),
        ("os.execvp('env', ['env', '-i', 'AGAIN=1', sys.executable, *sys.argv])", "replaces its process"),
    ],
)
def test_an_exec_that_cannot_be_followed_is_said_and_not_blamed_on_sigkill(call, said):
    Path("train.py").write_text(AGAIN.format(exec=call, loop=str(LOOP)))
    result = wrapped("train.py", *window(1, 3))
    assert result.returncode == 0
    assert said in result.stderr
    warnings = " ".join(only_rank()["warnings"])
    assert "exec" in warnings
    assert "SIGKILL" not in warnings


def test_torchrun_shows_one_message_for_all_ranks():
    result = torchrun(LOOP, *window(5, 2))
    assert (result.returncode, result.stderr.count("The window is reversed")) == (1, 1)


def test_one_profiled_rank_changes_nothing_and_the_other_is_plain():
    def results():
        return [json.loads(Path(f"result{rank}.json").read_text()) for rank in (0, 1)]

    assert torchrun(LOOP, env={"PYTHON_EXEC": sys.executable}).returncode == 0
    plain = results()
    assert torchrun(LOOP, "--whole-torch", *window(2, 4, "--profile-ranks", "last")).returncode == 0
    assert [each["losses"] for each in results()] == [each["losses"] for each in plain]
    assert results()[0]["modules"] == []
    assert not {"flagprof.traces", "flagprof.config.compose"} & set(results()[1]["modules"])
    assert [(rank["rank"], counted_steps(rank)) for rank in ask("steps", "profile")["ranks"]] == [(1, [2, 3])]

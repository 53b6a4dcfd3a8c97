"""Run flagprof, torchrun and the wrapper as users do."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from flagprof.cli import main
from flagprof.load.loader import load
from flagprof.load.options import LoadOptions
from flagprof.model.collectives import COLLECTIVE_PREFIX, parse_label

TESTS = Path(__file__).parent
ROOT = TESTS.parent
DATA = TESTS / "data"
SCRIPTS = TESTS / "scripts"
LOOP = SCRIPTS / "loop.py"
BARE_LOOP = SCRIPTS / "bare_loop.py"
SHARED = ROOT.parent / "shared" / "traces"
INSTALLED_WRAPPER = Path(sys.executable).with_name("flagprof-python")
WRAPPER = str(INSTALLED_WRAPPER if INSTALLED_WRAPPER.exists() else ROOT / "launch" / "flagprof-python")
FLAGPROF = [sys.executable, "-m", "flagprof"]
TORCHRUN = [sys.executable, SCRIPTS / "quick_torchrun.py"]
STANDALONE = ("--standalone", "--local-addr=127.0.0.1")

# The first lines of a test's own trainer, in place of `import torch`. See scripts/quick_start.py.
IMPORT_TORCH = f"""
import sys
sys.path.append({str(SCRIPTS)!r})
import quick_start
torch = quick_start.torch_without_compiler()
"""

trainers_allowed = True
"""False under `pytest --no-trainers`."""

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public traces are not in ../shared/traces")


def may_start_a_trainer(command):
    """Any command may, except flagprof's other verbs, a dry run, and a `python -c` that makes no mention of torch."""
    if command[: len(FLAGPROF)] == FLAGPROF:
        words = command[len(FLAGPROF) :]
        return words[:1] in (["run"], ["demo"]) and "--dry-run" not in words
    if command[:2] == [sys.executable, "-c"]:
        return "torch" in command[2]
    return True


def start(*command, env=None, **options):
    """Start a process. Tests start every trainer through here, so `--no-trainers` needs no list of them."""
    command = [str(word) for word in command]
    if not trainers_allowed and may_start_a_trainer(command):
        pytest.skip("it starts a trainer; `make test` runs it")
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    for name, value in (env or {}).items():
        variables[name] = str(value)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
    return subprocess.Popen(command, env=variables, **(pipes | options))


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=240)
    finally:
        process.terminate()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(*command, **options):
    return finish(start(*command, **options))


def flagprof(*words, **options):
    return run(*FLAGPROF, *words, **options)


def wrapped(*words, **options):
    """One rank through the wrapper, as torchrun would call it."""
    return run(WRAPPER, "-u", *words, **options)


def start_torchrun(*words, ranks=2, env=None, options=STANDALONE):
    launcher = [*TORCHRUN, f"--nproc-per-node={ranks}", *options]
    return start(*launcher, *words, env={"PYTHON_EXEC": WRAPPER} | (env or {}))


def torchrun(*words, **options):
    return finish(start_torchrun(*words, **options))


def window(first, end, *more):
    return ["--profile", f"--profile-step-start={first}", f"--profile-step-end={end}", *more]


def at(step, code, rank=0):
    """The words that have a loop script run `code` in the middle of a step."""
    return ["--at", rank, step, code]


def ask(*words):
    """A command's JSON. It runs in this process, which has imported NumPy and Arrow already."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        main([*map(str, words), "--json"])
    assert stdout.getvalue(), stderr.getvalue()
    return json.loads(stdout.getvalue())


def only_rank(path="profile"):
    (rank,) = ask("steps", path)["ranks"]
    return rank


def counted_steps(rank):
    return [step["step"] for step in rank["steps"] if step["kernels"] is not None]


def manifests(path="profile"):
    return [json.loads(file.read_text()) for file in sorted(Path(path).glob("*/*/manifest.json"))]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited thing never happened"
        time.sleep(0.05)
    return result


def processes_in(folder):
    """The processes, other than this one, whose working directory is the test's own folder."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if int(entry.name) != os.getpid() and (entry / "cwd").readlink().is_relative_to(folder):
                found.append((entry / "cmdline").read_text().replace("\0", " "))
        except OSError:
            continue
    return found


def assert_refused(result, *phrases):
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    for phrase in phrases:
        assert phrase in result.stderr


def timelines(path="profile"):
    """The events of each capture of the only rank."""
    (rank,) = load(Path(path), LoadOptions()).ranks
    return list(rank.timelines())


def ranges_named(timeline, prefix):
    """The name and the row of each range that begins so, in the order in which they began."""
    trace = timeline.trace
    rows = sorted(trace.ranges, key=lambda row: (row["start_ns"], -row["duration_ns"]))
    return [(trace.strings[row["name"]], row) for row in rows if trace.strings[row["name"]].startswith(prefix)]


def labels(timeline):
    return [(parse_label(name), row) for name, row in ranges_named(timeline, COLLECTIVE_PREFIX)]

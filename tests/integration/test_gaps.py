"""The time between the steps of real captures."""

import sys
from pathlib import Path

from support import run


def test_a_longer_gap_between_captured_steps_is_a_regression_with_its_name(cli):
    Path("gaps.py").write_text("""
import sys, time, torch, flagprof
settings = {"profile": True, "profile_step_start": 1, "profile_step_end": 7, "profile_dir": sys.argv[1]}
with flagprof.StepProfiler.from_config(settings) as profiler:
    for step in range(8):
        with profiler.step(step):
            torch.ones(1)
            time.sleep(0.1)
        with profiler.phase("logging"):
            time.sleep(float(sys.argv[2]))
""")
    for name, seconds in (("base", 0), ("new", 0.3)):
        assert run(sys.executable, "gaps.py", name, seconds).returncode == 0
    result = cli("diff", "base", "new", "--json").json
    assert (result["verdict"], result["metrics"]["between_ns"]["verdict"]) == ("regression", "regression")
    assert [each["part"] for each in result["between"]] == ["logging", "other"]
    assert "logging" in cli("steps", "new").stdout

"""The variables through which `flagprof run`, the wrapper and the trainer's start-up talk to each other."""

import os
import sys

PLAN = "FLAGPROF_PLAN"
"""From `run` to the wrapper: the resolved plan, as JSON."""
SELECTED = "FLAGPROF_SELECTED"
"""From `run` to the wrapper: this node's chosen ranks, so that the others need not even read the plan."""
RUN_ID = "FLAGPROF_RUN_ID"
"""From the user or `run` to every rank: the name of this run in the run directory."""
CONFIG = "FLAGPROF_CONFIG"
"""From the user to the wrapper: a YAML file."""
PYTHON = "FLAGPROF_PYTHON"
"""From the user or `run` to the wrapper: the trainer's interpreter."""
ATTACH = "FLAGPROF_ATTACH"
"""From the wrapper to `boot/sitecustomize.py`, which removes it."""
UNSELECTED = "FLAGPROF_UNSELECTED"
"""From the wrapper to a trainer's own StepProfiler: the launch did not choose this rank."""
FLAGSCALE_PYTHON = "HIPPROF_REAL_PYTHON"
"""FlagScale's name for `PYTHON`. Its hipprof launcher moves the user's PYTHON_EXEC there, which may be the wrapper."""
WRAPPER = "flagprof-python"


def trainers_python(env: "dict[str, str]") -> str:
    """The first interpreter that the variables name, other than the wrapper itself."""
    for name in (PYTHON, FLAGSCALE_PYTHON):
        if env.get(name) and os.path.basename(env[name]) != WRAPPER:
            return env[name]
    return sys.executable

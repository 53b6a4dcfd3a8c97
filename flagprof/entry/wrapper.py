"""`flagprof-python`: what a launcher runs in place of Python.

Every rank of a job passes through here, so the way to plain Python imports next to nothing.
"""

import os
import sys

from flagprof.config import handover
from flagprof.errors import FlagprofError, say

_FIRST_RANKS_TURN_S = 3
"""Where the node's first rank has the same mistake, it speaks for all in this time, and the launcher ends the rest."""


def main() -> int:
    env = dict(os.environ)
    env.pop("PYTHON_EXEC", None)  # A torchrun that the trainer starts is not ours to wrap.
    selected = env.pop(handover.SELECTED, None)
    plan_json = env.pop(handover.PLAN, None)
    command = [handover.trainers_python(env), *sys.argv[1:]]
    for name in (handover.PYTHON, handover.FLAGSCALE_PYTHON):  # If one leads back here, it does so only once.
        env.pop(name, None)
    try:
        if selected is None or env.get("RANK") in selected.split(","):
            from flagprof.entry.prepare import prepare

            command = prepare(command, env, plan_json)
        else:
            env[handover.UNSELECTED] = "1"
        try:
            os.execvpe(command[0], command, env)
        except OSError as error:
            raise FlagprofError(
                f"{command[0]} cannot be run: {error.strerror}. Set {handover.PYTHON} to the trainer's Python."
            ) from None
    except FlagprofError as error:
        import time

        from flagprof.config.launchers import is_first_on_node

        if not is_first_on_node(env):
            time.sleep(_FIRST_RANKS_TURN_S)
        say(f"error: {error}")
    return 2

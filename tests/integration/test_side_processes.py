"""The processes beside a trainer, which start just as torchrun may be signalling the rank's whole group."""

import sys
from pathlib import Path

from support import run

HELPER = """
import signal, sys
def main():
    sys.exit(len(signal.pthread_sigmask(signal.SIG_BLOCK, [])))
"""
UNDER_SIGNALS = """
import os, signal, subprocess, sys
from flagprof.capture.counting import start_helper
signal.signal(signal.SIGTERM, lambda *_: None)
sender = subprocess.Popen(["sh", "-c", "trap '' TERM; echo; while kill -TERM 0; do :; done"], stdout=subprocess.PIPE)
try:
    sender.stdout.readline()
    print({start_helper(sys.executable, "helper", []).wait() for _ in range(30)})
finally:
    sender.kill()
"""


def test_a_signal_to_the_ranks_group_never_ends_a_process_that_is_leaving_it():
    Path("helper.py").write_text(HELPER)
    result = run(sys.executable, "-c", UNDER_SIGNALS, env={"PYTHONPATH": Path.cwd()}, start_new_session=True)
    assert result.stdout == "{0}\n", result.stderr

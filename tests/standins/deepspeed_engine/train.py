"""Run `deepspeed_train.py` on the stand-in, which Python finds beside this file."""

import runpy
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[2] / "scripts"
sys.path.append(str(SCRIPTS))

import quick_start  # noqa: E402

quick_start.torch_without_compiler()
runpy.run_path(str(SCRIPTS / "deepspeed_train.py"), run_name="__main__")

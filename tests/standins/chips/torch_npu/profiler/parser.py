"""After profiler/analysis/_profiling_parser.py, and _fwk_pre_parser.py and _trace_view_parser.py in its prof_view/.

The host's events are written first, as an array without its end. The device's are appended only if `msprof` has
exported them. `analyse.done` is written either way. The events are spelt as in tests/ascend_files.py.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from fake_device import DEVICE, crash

sys.path.append(str(Path(__file__).resolve().parents[4]))

from ascend_files import T0_US, Ascend


def parse(path):
    if DEVICE.is_initialized():
        crash("parsing, which takes minutes, was done in the trainer")
    if os.environ.get("PROF_CONFIG_PATH"):  # See profiler/_non_intrusive_profile.py.
        crash("the parser has joined the job's on-demand profiling")
    home = Path(path)
    results = home / "ASCEND_PROFILER_OUTPUT"
    shutil.rmtree(results, ignore_errors=True)
    results.mkdir()
    (info,) = home.glob("profiler_info*.json")
    level = json.loads(info.read_text())["config"]["experimental_config"]["profiler_level"]
    timeline = Ascend(level=int(level[-1]))
    timeline.number = None
    for name, start_ns, end_ns, sequence in json.loads((home / "FRAMEWORK" / "torch.op_range").read_text()):
        timeline.operator(name, _us(start_ns), _us(end_ns) - _us(start_ns), **{"Sequence number": sequence})
    (results / "trace_view.json").write_text(json.dumps(timeline.events)[:-1])
    try:
        _add_tasks(timeline, next(home.glob("PROF_*")))
        timeline.write(results / "trace_view.json")
    finally:
        (results / "analyse.done").touch()


def _add_tasks(timeline, raw):
    subprocess.run(["msprof", "--export=on", f"--output={raw}"], check=True)
    for name, launched_ns in json.loads((raw / "mindstudio_profiler_output" / "tasks").read_text()):
        if name:
            timeline.kernel(name, _us(launched_ns), _us(launched_ns) + 20, 10)
        else:
            timeline.launch(_us(launched_ns))


def _us(time_ns):
    return time_ns // 1000 - T0_US

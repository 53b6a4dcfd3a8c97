"""After profiler/profiler_interface.py, profiler/_profiler_path_creator.py and csrc/profiler/npu_profiler.cpp.

- Under the msprof command it does nothing (`check_msprof_env` in analysis/prof_common_func/_utils.py).
- Otherwise, making one initialises the device, and stopping it waits for the device.
- It takes the thread's one profiler state, so torch says that a profiler is on, and a second cannot start. The
  stand-in borrows Kineto's for that, below the Python classes of torch.profiler.
- Only raw data is written: FRAMEWORK/ for the host, PROF_*/ for the device, and profiler_info at the end.
"""

import enum
import functools
import json
import os
import time
from pathlib import Path

import torch
from fake_device import DEVICE, FAULT, LAUNCH_PREFIX, crash

_KINETO = torch._C._autograd
_HOST = {torch._C._profiler.ProfilerActivity.CPU}


class ProfilerActivity(enum.Enum):
    CPU = 0
    NPU = 1


class _Paths:
    def __init__(self):
        self._worker_name = None
        self._dir_path = None
        self.is_prof_inited = False

    def init(self, worker_name, dir_name):
        self._worker_name = worker_name
        self._dir_path = dir_name and os.path.realpath(dir_name)

    def make_folder(self):
        name = f"{self._worker_name or 'host'}_{os.getpid()}_{time.time_ns() // 10**6}_ascend_pt"
        folder = Path(self._dir_path or ".", name)
        folder.mkdir(parents=True)
        self.is_prof_inited = True
        return folder


ProfPathCreator = functools.cache(_Paths)


class _ProfInterface:
    def __init__(self, activities, record_shapes, experimental_config):
        self._is_effective = not (os.environ.get("PROFILER_SAMPLECONFIG") or os.environ.get("PROFILING_MODE"))
        self.activities = set(activities or ProfilerActivity)
        self._record_shapes = record_shapes
        self._settings = vars(experimental_config) if experimental_config else {"profiler_level": "Level0"}
        self.prof_path = None
        if self._is_effective:
            DEVICE.touch()

    def init_trace(self):
        if self._is_effective:
            self.prof_path = ProfPathCreator().make_folder()

    def start_trace(self):
        if not self._is_effective:
            return
        if FAULT == "start":
            raise RuntimeError("the device's profiler is busy")
        if torch.autograd._profiler_enabled():
            crash("a second profiler was started, and will stop the first")
        bindings = torch._C._profiler
        options = (self._record_shapes, False, False, False, False)
        config = bindings.ProfilerConfig(bindings.ProfilerState.KINETO, *options, bindings._ExperimentalConfig())
        _KINETO._prepare_profiler(config, _HOST)
        _KINETO._enable_profiler(config, _HOST)

    def stop_trace(self):
        if not self._is_effective:
            return
        torch.npu.synchronize()
        DEVICE.touch()
        if not torch.autograd._profiler_enabled():
            return
        host, tasks = [], []
        for event in _KINETO._disable_profiler().events():
            name, start_ns = event.name(), event.start_ns()
            if not name.startswith(LAUNCH_PREFIX):
                host.append([name, start_ns, start_ns + event.duration_ns(), event.sequence_nr()])
            elif ProfilerActivity.NPU in self.activities:
                kernel = DEVICE.kernel_launched_by(name)
                tasks.append([kernel.name if kernel.has_ended else None, start_ns])
        self._write("FRAMEWORK/torch.op_range", host)
        self._write("PROF_000001_20260101120000000_ABCDEF/device_0/data/tasks", tasks)

    def finalize_trace(self):
        if not self._is_effective:
            return
        if FAULT == "stop":
            raise OSError("no space left on device")
        common = {"activities": [str(each) for each in self.activities], "record_shapes": self._record_shapes}
        config = {"common_config": common, "experimental_config": self._settings}
        rank = f"_{os.environ['RANK']}" if "RANK" in os.environ else ""
        self._write(f"profiler_info{rank}.json", {"config": config, "torch_npu_version": "2.13.0"})
        if ProfPathCreator().is_prof_inited:
            self._write("profiler_metadata.json", {"ENV_VARIABLES": {}})
        ProfPathCreator().is_prof_inited = False

    def _write(self, name, content):
        path = self.prof_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))

"""A vendor's tracer inside the real torch.profiler.

As in `prepareTrace` of torch/csrc/profiler/kineto_shim.cpp, the device is traced only if its own activity reaches
Kineto. A kernel that has not ended when the profiler stops leaves only its launch.
"""

import json
from pathlib import Path

import torch
from fake_device import DEVICE, FAULT, LAUNCH_PREFIX


def install(activity, launch_category, launch_name):
    profiler = torch.autograd.profiler
    prepare, export = profiler._prepare_profiler, profiler.profile.export_chrome_trace
    asked = set()

    def preparing(config, activities, **options):
        asked.clear()
        asked.update(activities)
        prepare(config, activities, **options)

    def exporting(session, path, *args, **kwargs):
        export(session, path, *args, **kwargs)
        trace = json.loads(Path(path).read_text())
        launches = [event for event in trace["traceEvents"] if event.get("name", "").startswith(LAUNCH_PREFIX)]
        trace["traceEvents"] = [event for event in trace["traceEvents"] if event not in launches]
        if activity in asked and FAULT != "nothing":
            for number, launch in enumerate(launches, 1):
                trace["traceEvents"] += device_events(launch, number)
        Path(path).write_text(json.dumps(trace))

    def device_events(launch, correlation):
        kernel = DEVICE.kernel_launched_by(launch["name"])
        events = [launch | {"cat": launch_category, "name": launch_name, "args": {"correlation": correlation}}]
        if kernel.has_ended:
            args = {"device": 0, "stream": 7, "correlation": correlation}
            place = {"pid": 0, "tid": 7, "ts": launch["ts"] + 20, "dur": 10}
            events.append({"ph": "X", "cat": "kernel", "name": kernel.name, "args": args} | place)
        return events

    profiler._prepare_profiler = preparing
    profiler.profile.export_chrome_trace = exporting

"""After profiler/profiler.py.

- Errors are printed and not raised. A profile that is dropped while it is not `stopped` stops itself.
- Making a handler sets the output folder of the whole process. Unless told not to, the handler parses in the caller.
- With a schedule it would mark steps of its own, which the stand-in refuses.
"""

import functools

from torch_npu.profiler import parser
from torch_npu.profiler.profiler_interface import ProfPathCreator, _ProfInterface


def _printing_errors(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        try:
            return function(*args, **kwargs)
        except Exception as error:
            print(f"[ERROR] {function.__name__}: {error!r}", flush=True)

    return call


@_printing_errors
def analyse(profiler_path):
    parser.parse(profiler_path)


@_printing_errors
def tensorboard_trace_handler(dir_name=None, worker_name=None, analyse_flag=True):
    ProfPathCreator().init(worker_name, dir_name)

    def handle(session):
        if analyse_flag:
            analyse(session.prof_if.prof_path)

    return handle


class profile:
    def __init__(
        self, *, activities=None, on_trace_ready=None, record_shapes=False, with_stack=False, experimental_config=None
    ):
        self.prof_if = _ProfInterface(activities, record_shapes, experimental_config)
        self.on_trace_ready = on_trace_ready
        self.stopped = False

    @_printing_errors
    def start(self):
        self.stopped = False
        self.prof_if.init_trace()
        self.prof_if.start_trace()

    @_printing_errors
    def stop(self):
        self.prof_if.stop_trace()
        self.prof_if.finalize_trace()
        if self.on_trace_ready:
            self.on_trace_ready(self)
        self.stopped = True

    def __del__(self):
        if not self.stopped:
            self.stop()

"""What runs inside the trainer."""

import os

from flagprof.extend import Backend, ExternalBackend


def _device():
    import toyframework  # Not at the top: this module is imported before the trainer's first line.

    return toyframework.DEVICE


class InsideBackend(Backend):
    """Saves one trace for each window."""

    def start(self, capture, first_step):
        _device().start_tracing()

    def open_range(self, name):
        return _device().open_range(name)

    def close_range(self, handle):
        _device().close_range(handle)

    def stop(self, capture, hurried, final):
        with self.trace_file(capture, ".toy") as path:
            _device().stop_tracing(path)


class AroundBackend(ExternalBackend):
    """Under `toy-run`, all windows go into the one file that the program names."""

    def start(self, capture, first_step):
        self.control("starting the toy tracer", _device().start_tracing)

    def open_range(self, name):
        return _device().open_range(name)

    def close_range(self, handle):
        _device().close_range(handle)

    def stop(self, capture, hurried, final):
        self.control("stopping the toy tracer", lambda: _device().stop_tracing(os.environ["TOY_OUTPUT"]))

"""A toy training framework with a toy device. It knows nothing of flagprof, and needs no torch."""

import sys
import time

__version__ = "0.3"


class Device:
    """Its tracer writes one line for each range and kernel: the kind, the start, the duration and the name."""

    def __init__(self):
        self.lines = None
        """What the tracer has recorded, or None while it is off."""

    def start_tracing(self):
        self.lines = []

    def stop_tracing(self, path):
        with open(path, "a") as file:
            file.writelines(["TOY TRACE\n", *self.lines])
        self.lines = None

    def open_range(self, name):
        return name, time.time_ns()

    def close_range(self, handle):
        name, start_ns = handle
        self._record("range", start_ns, name)

    def launch(self, kernel):
        start_ns = time.time_ns()
        time.sleep(0.001)
        self._record("kernel", start_ns, kernel)

    def _record(self, kind, start_ns, name):
        if self.lines is not None:
            self.lines.append(f"{kind} {start_ns} {time.time_ns() - start_ns} {name}\n")


DEVICE = Device()


class Loop:
    def __init__(self, finished_steps=0):
        self.finished_steps = finished_steps

    def fit(self, steps):
        for _ in range(steps):
            self.train_step()
            DEVICE.launch("evaluate")
        print(f"trained to step {self.finished_steps} with {sys.argv[1:]}")

    def train_step(self):
        self.forward()
        DEVICE.launch("update")
        self.finished_steps += 1

    def forward(self):
        DEVICE.launch("matmul")
        DEVICE.launch("matmul")

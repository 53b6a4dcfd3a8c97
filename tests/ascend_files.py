"""Small recordings in the layout of `torch_npu.profiler`, whose right answers are known. Times are microseconds."""

import gzip
import json
from pathlib import Path

T0_US = 1_760_000_000_000_000
T0_NS = T0_US * 1000 + 257
"""No double holds the last digits."""
PYTHON, CANN, HARDWARE, HCCL, OVERLAP = 41, 42_207, 42_400, 42_500, 42_600
TRAINER, QUEUE = 41, 77
NO_MODEL = 2**32 - 1
GEMM = "aclnnMm_MatMulCommon_MatMulV2"
HEADER = "Step Id,Stream ID,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us)"


def stamp(time):
    return f"{T0_US + time}.257"


class Ascend:
    """At level 0, torch_npu removes CANN's launch calls and the name of its lane, and leaves their arrows."""

    def __init__(self, level=1):
        self.level = level
        self.events = []
        self.rows = []
        self.connection = 0
        lanes = {PYTHON: "Python", HARDWARE: "Ascend Hardware", HCCL: "Communication", OVERLAP: "Overlap Analysis"}
        self.names = [self._name("process_name", pid, 0, name) for pid, name in lanes.items()]
        self.names.append(self._name("thread_name", HCCL, 0, "Group group_name_3 Communication"))
        self.names.append(self._name("thread_name", HCCL, 1, "Plane 0"))
        if level:
            self.names.append(self._name("process_name", CANN, 0, "CANN"))

    def _name(self, kind, pid, tid, name):
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {"name": name}}

    def span(self, pid, tid, name, ts, dur, cat=None, **args):
        event = {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": stamp(ts), "dur": dur, "args": args}
        self.events.append(event | ({"cat": cat} if cat else {}))
        return self.events[-1]

    def operator(self, name, ts, dur, **args):
        self.span(PYTHON, TRAINER, name, ts, dur, "cpu_op", **({"Sequence number": -1, "Fwd thread id": 0} | args))

    def step(self, number, ts, dur):
        self.number = number
        self.operator(f"ProfilerStep#{number}", ts, dur)

    def _arrow(self, phase, pid, tid, ts):
        name = str(self.connection << 32)
        arrow = {"ph": phase, "name": f"HostToDevice{name}", "cat": "HostToDevice", "id": name}
        self.events.append(arrow | {"pid": pid, "tid": tid, "ts": stamp(ts)})

    def launch(self, queued, taken=None):
        self.connection += 1
        taken = queued + 6 if taken is None else taken
        if queued is not None:
            self.span(PYTHON, TRAINER, "Enqueue", queued, 4, "enqueue", correlation_id=self.connection)
        self.span(PYTHON, QUEUE, "Dequeue@op", taken, 3, "dequeue", correlation_id=self.connection)
        if self.level:
            self.span(CANN, QUEUE, "Node@launch", taken + 1, 1, connection_id=self.connection)
        self._arrow("s", CANN, QUEUE, taken + 1)

    def task(self, name, kind, ts, dur, stream=2, **args):
        args = {"Model Id": NO_MODEL, "Task Type": kind, "Task Id": 1, "connection_id": self.connection} | args
        return self.span(HARDWARE, stream, name, ts, dur, **args)

    def kernel(self, name, queued, ts, dur, taken=None, kind="AI_CORE", **args):
        self.launch(queued, taken)
        task = self.task(name, kind, ts, dur, **args)
        self._arrow("f", HARDWARE, 2, ts)
        self.span(OVERLAP, 0, "Computing", ts, dur)
        self.rows.append(f'{self.number},2,{name},Op,{kind},"{stamp(ts)}\t",{dur},0')
        return task

    def collective(self, operation, queued, ts, dur, **args):
        """With the tasks that it is made of, and the wait of the stream that needs its result."""
        self.launch(queued)
        name = f"hcom_{operation}__586_{self.connection}_1"
        self.span(
            HCCL, 0, name, ts, dur, connection_id=self.connection, **({"count": 1024, "data_type": "BFP16"} | args)
        )
        self._arrow("f", HCCL, 0, ts)
        self.span(HCCL, 1, "Notify_Wait", ts, dur - 2, **{"task type": "Notify_Wait"})
        self.span(HCCL, 1, "Reduce_Inline", ts + dur - 2, 2)
        self.task("NOTIFY_WAIT_SQE", "NOTIFY_WAIT_SQE", ts, dur - 2, stream=9)
        self.task("SDMA_SQE", "SDMA_SQE", ts + dur - 2, 2, stream=9)
        self.task("EVENT_WAIT", "EVENT_WAIT_SQE", ts, dur, connection_id=-1)
        self.rows.append(f'{self.number},N/A,{name},hcom_{operation}_,HCCL,"{stamp(ts)}\t",{dur},0')

    def write(self, path="trace_view.json"):
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(self.events + self.names).encode()
        path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
        return path

    def write_csv(self, path="kernel_details.csv"):
        Path(path).write_text("\n".join([HEADER, *self.rows, ""]))
        return Path(path)

    def write_folder(self, parent, rank, ranks=(0, 1)):
        home = Path(parent, f"host_{900 - rank}_20260101120000000_ascend_pt")
        results = home / "ASCEND_PROFILER_OUTPUT"
        self.write(results / "trace_view.json")
        self.write_csv(results / "kernel_details.csv")
        (results / "step_trace_time.csv").write_text("Step,Computing,Overlapped,Free\n1,2,3,4\n")
        (results / f"ascend_pytorch_profiler_{rank}.db").touch()
        raw = home / "PROF_000001_20260101120000000_ABCDEF"
        self.write(raw / "mindstudio_profiler_output/msprof_20260101120000.json")
        (raw / "step_trace.db").touch()
        config = {"common_config": {"activities": ["ProfilerActivity.CPU", "ProfilerActivity.NPU"]}}
        info = {"config": config, "rank_id": rank, "cann_version": "8.1.RC1"}
        (home / f"profiler_info_{rank}.json").write_text(json.dumps(info))
        groups = {
            "group_name_3": {"group_name": "dp", "global_ranks": ranks},
            "group_name_0": {"group_name": "default_group", "global_ranks": ranks},
        }
        metadata = {"ENV_VARIABLES": {"HCCL_ALGO": "hunter2"}, "parallel_group_info": groups}
        (home / "profiler_metadata.json").write_text(json.dumps(metadata))
        return home


def training(level=1, steps=4, gemm=400, late=0, awaited=0):
    """Each step has a product, a sum and an all-reduce. It pauses for `late`, and another rank does for `awaited`."""
    trace = Ascend(level)
    length = gemm + 400 + late + awaited
    for step in range(steps):
        begin = step * length
        trace.step(step + 1, begin, length)
        now = begin + late
        shapes = {"Input Dims": "64,128;\r\n128,32", "Input type": "c10::BFloat16;\r\nc10::BFloat16"}
        trace.operator("aten::mm", now + 5, 15, **shapes)
        trace.operator("aclnnMm", now + 8, 10)
        trace.kernel(GEMM, now + 10, now + 20, gemm)
        trace.operator("Optimizer.step#SGD.step", now + 22, 20)
        trace.operator("aten::add_", now + 25, 15)
        trace.kernel("aclnnInplaceAdd_AddAiCore_Add", now + 30, now + gemm + 21, 100, kind="AI_VECTOR_CORE")
        trace.operator("c10d::allreduce_", now + 45, 15)
        trace.collective("allReduce", now + 50, now + gemm + 122, 250 + awaited)
        trace.span(CANN, TRAINER, "AscendCL@aclrtSynchronizeDevice", now + 65, gemm + 315 + awaited)
    return trace

"""Read a trace alone and then with a partner, in small blocks. Print whether the two agree, and the runs adopted."""

import json
import os
import sys
from pathlib import Path

from flagprof.traces import readers
from flagprof.traces.io import second_core, stream
from flagprof.traces.readers.kineto import sharing


def content(path):
    trace = readers.read(path)
    tables = [*trace.tables.values(), trace.syncs, trace.backwards]
    return trace.info, trace.strings, [table.tolist() for table in tables]


def main(path):
    stream.BLOCK = 2000
    alone = content(path)
    adopted = []
    adopt = sharing._Original.adopt

    def counting(self, decoded):
        adopted.append(adopt(self, decoded))
        return adopted[-1]

    sharing._Original.adopt = counting
    second_core.allow()
    os.sched_getaffinity = lambda _pid: {0, 1}
    print(json.dumps({"same": content(path) == alone, "adopted": sum(batch is not None for batch in adopted)}))


main(Path(sys.argv[1]))

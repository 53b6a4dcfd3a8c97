"""The toy device's trace format."""

from flagprof.extend import Format, Info, Strings, Trace, events

_HEADER = "TOY TRACE"


def _recognises(path, head):
    return head.startswith(_HEADER.encode())


def _read(path):
    strings = Strings()
    rows = {"kernel": [], "range": []}
    for line in path.read_text().splitlines():
        if line != _HEADER:
            kind, start_ns, duration_ns, name = line.split(maxsplit=3)
            rows[kind].append({"start_ns": int(start_ns), "duration_ns": int(duration_ns), "name": strings[name]})
    kernels = _table(rows["kernel"])
    kernels["link"] = range(len(kernels))
    # A kernel belongs to the step that holds the call with its link. The toy device runs it within that call.
    calls = kernels.copy()
    calls["name"] = strings["toyLaunchKernel"]
    return Trace(
        Info("toy", gpu_traced=True), list(strings), kernels=kernels, calls=calls, ranges=_table(rows["range"])
    )


def _table(rows):
    columns = {column: [row[column] for row in rows] for column in ("start_ns", "duration_ns", "name")}
    return events(len(rows), **columns)


FORMAT = Format(name="toy", version=1, recognises=_recognises, read=_read)

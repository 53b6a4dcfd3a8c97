"""What the tests on a CPU and on a GPU both read from the ranges of collections, blocking calls and modules."""

from flagprof.model.annotations import MODULE_PREFIX, SITE_PREFIX
from support import SCRIPTS, ranges_named

BLOCKING_CALLS = SCRIPTS / "blocking_calls.py"
LAYERS = SCRIPTS / "layers.py"
FULL_COLLECTION = "garbage collection, generation 2"


def sites_of_lines(*endings):
    """The range that each line of blocking_calls.py with such an ending should have."""
    lines = enumerate(BLOCKING_CALLS.read_text().splitlines(), 1)
    return [f"{SITE_PREFIX}scripts/blocking_calls.py:{number}" for number, line in lines if line.endswith(endings)]


def holds(row, time_ns):
    return (row["start_ns"] <= time_ns) & (time_ns < row["start_ns"] + row["duration_ns"])


def modules_around(timeline, events):
    """For each of these events of the host, in order, the innermost module on its thread."""
    modules = ranges_named(timeline, MODULE_PREFIX)
    found = []
    for event in sorted(events, key=lambda row: row["start_ns"]):
        around = [name for name, row in modules if row["lane"] == event["lane"] and holds(row, event["start_ns"])]
        found.append(around[-1].removeprefix(MODULE_PREFIX) if around else None)
    return found

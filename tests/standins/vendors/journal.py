"""What the stand-in profilers share: the journal that fake_gpu.c writes, and the library itself."""

import os
import shlex
import sys
import time
from collections import namedtuple
from pathlib import Path

CALL_NS = 10
LAUNCH_DELAY_NS = 20
KERNEL_NS = 1000

Entry = namedtuple("Entry", "kind pid time_ns id name")
Launch = namedtuple("Launch", "pid id name call_start_ns call_end_ns kernel_start_ns kernel_end_ns")
Range = namedtuple("Range", "pid id name start_ns end_ns")


def environment(journal, clock, **more):
    Path(journal).touch()
    return os.environ | {"LD_PRELOAD": os.environ["FAKE_GPU"], "FAKE_JOURNAL": str(journal), "FAKE_CLOCK": clock} | more


def become(program, journal, output, **more):
    """Exec the program, and have it run this stand-in again with --write as it exits."""
    at_exit = shlex.join([sys.executable, "-E", sys.argv[0], "--write", str(journal), output])
    os.execvpe(program[0], program, environment(journal, "boot", FAKE_AT_EXIT=at_exit, **more))


def read(journal, on, region=None):
    """The launches and the ranges that were made while tracing was on.

    `on` says whether it was on at the start. A range named `region` turns it on for as long as it is open.
    """
    Path("writing").touch()
    time.sleep(float(os.environ.get("FAKE_FINISH_SECONDS", 0)))
    launches, ranges, opened = [], [], {}
    for entry in _entries(journal):
        if entry.kind == "off":
            on = False
        elif entry.kind == "on" or (entry.kind == "open" and entry.name == region):
            on = True
        if not on:
            continue
        if entry.kind == "launch":
            launches.append(_launch(entry))
        elif entry.kind == "open":
            opened[entry.id] = entry
        elif entry.kind == "close" and entry.id in opened:
            opening = opened[entry.id]
            ranges.append(Range(entry.pid, entry.id, opening.name, opening.time_ns, entry.time_ns))
            if opening.name == region:
                on = False
    Path(journal).unlink()
    return launches, ranges


def _entries(journal):
    entries = []
    for line in Path(journal).read_text().splitlines():
        kind, pid, time_ns, number, name = line.split("\t")
        entries.append(Entry(kind, int(pid), int(time_ns), int(number), name))
    return sorted(entries, key=lambda entry: entry.time_ns)


def _launch(entry):
    kernel_start_ns = entry.time_ns + LAUNCH_DELAY_NS
    return Launch(
        entry.pid,
        entry.id,
        entry.name,
        call_start_ns=entry.time_ns,
        call_end_ns=entry.time_ns + CALL_NS,
        kernel_start_ns=kernel_start_ns,
        kernel_end_ns=kernel_start_ns + KERNEL_NS,
    )

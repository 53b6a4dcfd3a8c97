"""Make a large rocprofv3 JSON file from a real small one, by repeating its kernels.

python tools/large_rocprof.py SOURCE TARGET MEGABYTES
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import msgspec

from flagprof.traces.io.stream import Stream

_PLACEHOLDER = "the kernels go here"


def write_rocprof_json(source: Path, target: Path, megabytes: int) -> None:
    """The target is not compressed. It has the source's kernels at least once, each copy after the one before."""
    document = msgspec.json.decode(Stream(source).whole())
    buffers = document["rocprofiler-sdk-tool"][0]["buffer_records"]
    kernels = buffers["kernel_dispatch"]
    buffers["kernel_dispatch"] = _PLACEHOLDER
    before, after = msgspec.json.encode(document).split(msgspec.json.encode(_PLACEHOLDER))
    with open(target, "wb") as file:
        file.write(before + b"[" + _without_brackets(kernels))
        while file.tell() + len(after) < megabytes * 10**6:
            _move_on(kernels)
            file.write(b"," + _without_brackets(kernels))
        file.write(b"]" + after)


def _without_brackets(kernels: list[Any]) -> bytes:
    return msgspec.json.encode(kernels)[1:-1]


def _move_on(kernels: list[Any]) -> None:
    """Give the kernels the times and ids that follow their own."""
    span_ns = max(each["end_timestamp"] for each in kernels) - min(each["start_timestamp"] for each in kernels)
    links = [each["correlation_id"]["internal"] for each in kernels]
    span_of_links = max(links) - min(links) + 1
    for kernel in kernels:
        kernel["start_timestamp"] += span_ns
        kernel["end_timestamp"] += span_ns
        kernel["correlation_id"]["internal"] += span_of_links
        kernel["dispatch_info"]["dispatch_id"] += len(kernels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("megabytes", type=int)
    args = parser.parse_args()
    write_rocprof_json(args.source, args.target, args.megabytes)


if __name__ == "__main__":
    main()

"""The process's main loop. It reads the trainer's orders from standard input, as lines of JSON."""

from __future__ import annotations

import json
import os
import select
from pathlib import Path
from typing import Any

from flagprof.errors import say
from flagprof.model.cupti import MarkedRange, Sizes, sizes_in
from flagprof.model.records import StepRecord
from flagprof.sidecar.cupti.buffers import Buffers, Setup
from flagprof.sidecar.cupti.tally import Tally
from flagprof.store import records as records_format
from flagprof.store.folder import RankFolder

_ORDERS = 0
_ANSWERS = 1


def main(folder_path: str, setup: str) -> None:
    folder = RankFolder(Path(folder_path))
    try:
        tally = Tally(folder, folder.read_manifest().rank)
        if sizes := _first_order():
            _serve(tally, Setup(**json.loads(setup)), sizes)
    except Exception as error:  # This shares the trainer's log, where a traceback would look like the trainer's.
        say(f"WARNING: CUPTI's records for {folder.path} could not be counted: {error!r}")


def _first_order() -> Sizes | None:
    """It gives CUPTI's version, without which no buffer can be read. None if the trainer never gets to use CUPTI."""
    with open(_ORDERS, "rb", buffering=0, closefd=False) as orders:
        line = orders.readline()
    return sizes_in(json.loads(line)["version"]) if line else None


def _serve(tally: Tally, setup: Setup, sizes: Sizes) -> None:
    buffers = Buffers(setup, sizes, tally)
    unfinished_line = b""
    while True:
        readable, _, _ = select.select([_ORDERS, setup.filled], [], [])
        if _ORDERS not in readable:
            buffers.drain()
            continue
        data = os.read(_ORDERS, 1 << 20)
        if not data:
            break
        *lines, unfinished_line = (unfinished_line + data).split(b"\n")
        for line in lines:
            buffers.drain()
            _obey(json.loads(line), tally, buffers)
        tally.settle()
    buffers.drain()
    tally.note_drop()  # Only a trainer that was killed leaves steps unsettled.
    tally.close_capture()
    tally.settle(everything=True)


def _obey(order: dict[str, Any], tally: Tally, buffers: Buffers) -> None:
    """An order's kind is told by its key. Any may also say that CUPTI has `dropped` records."""
    if order.get("dropped"):
        tally.note_drop()
    if "step" in order:
        record = records_format.upgrade(order["step"])
        assert isinstance(record, StepRecord)
        tally.add_step(record, [MarkedRange(*each) for each in order["ranges"]])
    elif "device" in order:
        tally.device = order["device"]
    elif "open" in order:
        tally.open_capture(order["open"], steps_from_ring=order["back"])
    elif "close" in order:
        tally.close_capture()
    elif "flushed" in order:
        tally.note_flush(order["flushed"], buffers.held_by_cupti())
    elif "end" in order:
        os.write(_ANSWERS, json.dumps({"graphs": buffers.has_seen_graphs}).encode() + b"\n")
        tally.settle(everything=True)
        tally.clear()
        buffers.forget_names()

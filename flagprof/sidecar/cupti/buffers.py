"""The buffers that CUPTI fills, in memory that is shared with the trainer."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import struct
import termios
from dataclasses import dataclass

from flagprof.model.cupti import Sizes
from flagprof.model.events import NONE
from flagprof.sidecar.cupti import records
from flagprof.sidecar.cupti.tally import Tally

_MAX_NAME_BYTES = 1 << 16
_ADDRESS = struct.Struct("Q")
_ADDRESS_AND_VALID_BYTES = struct.Struct("QQ")


@dataclass(frozen=True)
class Setup:
    """What the trainer hands over. The first four are file descriptors."""

    pool: int
    """The shared memory."""
    free: int
    """The pipe from which CUPTI takes the address of an empty buffer."""
    filled: int
    """The pipe into which it puts the address and the valid bytes of a full one."""
    memory: int
    """The trainer's memory, which holds the kernels' names."""
    base: int
    """The address of the pool in the trainer."""
    buffers: int


class Buffers:
    def __init__(self, setup: Setup, sizes: Sizes, tally: Tally) -> None:
        self.has_seen_graphs = False
        self._setup = setup
        self._sizes = sizes
        self._tally = tally
        self._pool = memoryview(mmap.mmap(setup.pool, 0))
        size = len(self._pool) // setup.buffers
        self._offered = [setup.base + index * size for index in range(setup.buffers)]
        """Every buffer that we have offered and not got back, in the order in which CUPTI takes them."""
        self._names: dict[int, int] = {}
        """The index of the name at each address."""
        os.set_blocking(setup.filled, False)

    def held_by_cupti(self) -> set[int]:
        (unread_bytes,) = struct.unpack("i", fcntl.ioctl(self._setup.free, termios.FIONREAD, bytes(4)))
        still_in_pipe = unread_bytes // _ADDRESS.size
        return set(self._offered[: len(self._offered) - still_in_pipe])

    def drain(self) -> None:
        """Decode the buffers that have come back, and offer them again."""
        try:
            returned = os.read(self._setup.filled, 1 << 16)
        except BlockingIOError:
            return
        for address, valid_bytes in _ADDRESS_AND_VALID_BYTES.iter_unpack(returned):
            if address in self._offered:
                self._decode(address, valid_bytes)
                self._offer_again(address)
            else:  # CUPTI asked for a buffer, and there was none.
                self._tally.note_drop()

    def forget_names(self) -> None:
        """Releasing CUPTI frees them, and their addresses are used again."""
        self._names = {}

    def _decode(self, address: int, valid_bytes: int) -> None:
        offset = address - self._setup.base
        valid = self._pool[offset : offset + valid_bytes]
        work, is_whole = records.decode(valid, self._sizes, self._name_at, self._tally.strings)
        self._tally.add_buffer(address, work)
        if (work["graph"] != NONE).any():
            self.has_seen_graphs = True
        if not is_whole:
            self._tally.note_drop()

    def _offer_again(self, address: int) -> None:
        self._offered.remove(address)
        self._offered.append(address)
        with contextlib.suppress(BrokenPipeError):  # The trainer has ended.
            os.write(self._setup.free, _ADDRESS.pack(address))

    def _name_at(self, address: int) -> int:
        if address not in self._names:
            try:
                name, _, _ = os.pread(self._setup.memory, _MAX_NAME_BYTES, address).partition(b"\0")
            except (OSError, OverflowError):
                name = b""
            self._names[address] = self._tally.strings[records.demangle(name) or "(unnamed)"]
        return self._names[address]

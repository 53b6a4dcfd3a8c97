"""The three functions that CUPTI calls, as x86-64 machine code.

CUPTI calls them from any thread, with its own locks held. A Python callback would need the GIL there, and deadlock
with a thread that holds the GIL and is launching a kernel. C would need a compiler, or a wheel for each platform.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from typing import NamedTuple

# request(buffer*, size*, records*): take a buffer's address from a pipe. If there is none, report an empty buffer.
_REQUEST = """
    31 c0                  # xor eax, eax
    48 89 07               # mov [rdi], rax
    48 89 06               # mov [rsi], rax
    48 89 02               # mov [rdx], rax
    49 89 f0               # mov r8, rsi
    48 89 fe               # mov rsi, rdi
    bf {free}              # mov edi, free
    ba 08 00 00 00         # mov edx, 8
    0f 05                  # syscall (read)
    31 d2                  # xor edx, edx
    48 83 f8 08            # cmp rax, 8
    75 08                  # jne complete
    49 c7 00 {size}        # mov qword [r8], size
    c3                     # ret
"""
# complete(context, stream, buffer, size, valid): put the buffer's address and its valid bytes into a pipe.
_COMPLETE = """
    41 50                  # push r8
    52                     # push rdx
    48 89 e6               # mov rsi, rsp
    bf {filled}            # mov edi, filled
    ba 10 00 00 00         # mov edx, 16
    b8 01 00 00 00         # mov eax, 1
    0f 05                  # syscall (write)
    48 83 c4 10            # add rsp, 16
    c3                     # ret
"""
# on_call(cells, domain, id, data): keep the call's correlation id in cells[0]. As it exits, run cells[1] once.
_ON_CALL = """
    8b 41 40               # mov eax, [rcx + 64]
    48 89 07               # mov [rdi], rax
    83 39 01               # cmp dword [rcx], 1
    75 0d                  # jne done
    31 c0                  # xor eax, eax
    48 87 47 08            # xchg [rdi + 8], rax
    48 85 c0               # test rax, rax
    74 02                  # je done
    ff e0                  # jmp rax
    c3                     # done: ret
"""


class Addresses(NamedTuple):
    """Where the three functions are in memory."""

    request: int
    complete: int
    on_call: int


def install(free: int, filled: int, size: int) -> Addresses:
    """Make the functions for two pipes' descriptors and a buffer size. They are never freed."""
    operands = {"free": _operand(free), "filled": _operand(filled), "size": _operand(size)}
    request = _assemble(_REQUEST.format(**operands))
    complete = _assemble(_COMPLETE.format(**operands))
    code = request + complete + _assemble(_ON_CALL)
    page = map_forever(mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    ctypes.memmove(page, code, len(code))
    if ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError("this system forbids executable memory")
    return Addresses(request=page, complete=page + len(request), on_call=page + len(request) + len(complete))


def _operand(value: int) -> str:
    """A 32-bit operand, as the listings spell bytes."""
    return struct.pack("<I", value).hex()


def _assemble(listing: str) -> bytes:
    """The bytes of a listing, without its comments."""
    return bytes.fromhex("".join(line.partition("#")[0] for line in listing.splitlines()))


def map_forever(size: int, flags: int, descriptor: int) -> int:
    """Memory that outlives the interpreter, as CUPTI's threads do."""
    function = ctypes.CDLL(None).mmap
    function.restype = ctypes.c_ssize_t
    access = mmap.PROT_READ | mmap.PROT_WRITE
    address: int = function(None, ctypes.c_size_t(size), access, flags, descriptor, ctypes.c_long(0))
    if address == -1:
        raise MemoryError(f"{size} bytes could not be mapped")
    return address

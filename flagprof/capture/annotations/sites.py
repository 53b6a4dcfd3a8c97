"""Put a range around each of torch's methods that waits for the GPU, named for the line that called it.

torch's sync debug mode would find more of them. But it speaks in warnings, which a trainer's filters can turn into
errors, and which C++ extensions and threads print.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, MethodDescriptorType
from typing import Any

from flagprof.capture.annotations.ranges import Ranges
from flagprof.capture.annotations.replacements import Replacement, Replacements, StandIn
from flagprof.capture.patching import hide_frame, hide_from_compiler
from flagprof.model.annotations import SITE_PREFIX

_READING_METHODS = (
    "item",
    "tolist",
    "cpu",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "nonzero",
    "masked_select",
    "unique",
    "equal",
    "allclose",
)
"""Those of a tensor that block whenever it is on a GPU."""
_DEVICE_FUNCTIONS = ("_cuda_synchronize", "_accelerator_synchronizeDevice")
"""What the public `synchronize` functions call. Compiled code is guarded by those, and not by these."""
_FLAGPROF = __file__.removesuffix(os.path.join("capture", "annotations", "sites.py"))

Blocks = Callable[[tuple[Any, ...], dict[str, Any]], bool]
"""Whether a call with these arguments waits for the GPU."""


class Sites:
    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._torch = torch = sys.modules["torch"]
        self._plain_types = (torch.Tensor, torch.nn.Parameter)
        self._libraries = (os.path.dirname(torch.__file__ or "") + os.sep, _FLAGPROF)
        self.replacements = Replacements(self._replacements)

    def _replacements(self) -> list[Replacement]:
        torch = self._torch
        is_on_gpu = hide_from_compiler(self._is_on_gpu)
        is_plain = hide_from_compiler(self._is_plain)
        always = hide_from_compiler(_always)
        methods: list[tuple[type, str, Callable[[Any], bool], Blocks]] = [
            *((torch.Tensor, name, is_on_gpu, _always) for name in _READING_METHODS),
            (torch.Tensor, "to", is_plain, self._to_blocks),
            (torch.Tensor, "cuda", is_plain, self._cuda_blocks),
            (torch.Tensor, "copy_", is_plain, self._copy_blocks),
            (torch.cuda.Stream, "synchronize", always, _always),
            (torch.cuda.Event, "synchronize", always, _always),
        ]
        found = []
        for owner, name, applies, blocks in methods:
            real = inspect.getattr_static(owner, name)
            if isinstance(real, FunctionType | MethodDescriptorType):  # Anything else is someone's own arrangement.
                found.append(Replacement(owner, name, StandIn(real, self._marked(real, blocks), applies)))
        for name in _DEVICE_FUNCTIONS:
            if real := getattr(torch._C, name, None):
                found.append(Replacement(torch._C, name, self._marked(real, _always)))
        return found

    def _marked(self, real: Callable[..., Any], blocks: Blocks) -> Callable[..., Any]:
        def marked(*args: Any, **kwargs: Any) -> Any:
            token = None
            if blocks(args, kwargs) and (caller := self._caller()):
                token = self._ranges.open(_site_name(caller.f_code.co_filename, caller.f_lineno))
            try:
                return real(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if token:
                    self._ranges.close(token)

        return hide_from_compiler(marked)

    def _caller(self) -> FrameType | None:
        """The innermost frame outside torch and flagprof. Autograd's threads may have none."""
        frame = sys._getframe(1).f_back
        while frame and frame.f_code.co_filename.startswith(self._libraries):
            frame = frame.f_back
        return frame

    def _is_plain(self, tensor: Any) -> bool:
        """A subclass may be fake, or may answer any question with code of its own."""
        return type(tensor) in self._plain_types

    def _is_on_gpu(self, tensor: Any) -> bool:
        if type(tensor) not in self._plain_types:
            return False
        with self._torch._C.DisableTorchFunction():
            return not tensor.is_cpu

    def _to_blocks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if len(args) > 1 and type(args[1]) is self._torch.dtype:
            return False
        options = {name: value for name, value in kwargs.items() if name != "copy"}
        try:
            with self._torch._C.DisableTorchFunction():
                device, _, non_blocking, _ = self._torch._C._nn._parse_to(*args[1:], **options)
        except Exception:  # The real method will say what is wrong.
            return False
        if device is None or non_blocking:
            return False
        return bool(self._is_on_gpu(args[0]) == (device.type == "cpu"))

    def _cuda_blocks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return not _is_non_blocking(args, kwargs) and not self._is_on_gpu(args[0])

    def _copy_blocks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if len(args) < 2 or not self._is_plain(args[1]) or _is_non_blocking(args, kwargs):
            return False
        return self._is_on_gpu(args[0]) != self._is_on_gpu(args[1])


def _always(*_: object) -> bool:
    return True


def _is_non_blocking(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """For `cuda` and `copy_`, which take the flag in the same position."""
    if len(args) > 2:
        return args[2] is True
    return kwargs.get("non_blocking") is True


@functools.lru_cache(maxsize=4096)
def _site_name(file: str, line: int) -> str:
    """The file with its folder. The rest of its path would differ between two checkouts."""
    folder, name = os.path.split(file)
    return f"{SITE_PREFIX}{os.path.join(os.path.basename(folder), name)}:{line}"

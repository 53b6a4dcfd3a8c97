"""What the backends of rocprofv3 and rocprof-sys share: they mark ranges with the ROCTx of ROCm's profiling SDK."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from flagprof.capture.backends.external import WritingAtExitBackend

if TYPE_CHECKING:
    from flagprof.capture.backends.roctx import Roctx

_LIBRARY = "librocprofiler-sdk-roctx.so"


class RoctxBackend(WritingAtExitBackend):
    is_reentrant = True
    records_calls = True
    needed_function: ClassVar[str] = "roctxRangeStartA"
    """A copy of the library that lacks this is passed over."""

    @cached_property
    def roctx(self) -> Roctx:
        from flagprof.capture.backends.roctx import Roctx

        beside = os.path.join(os.path.dirname(os.path.realpath(self.tool_run.binary)), "..", "lib", _LIBRARY)
        return Roctx(_LIBRARY, beside, needs=self.needed_function)

    def open_range(self, name: str) -> Any:
        return self.roctx.start(name)

    def close_range(self, handle: Any) -> None:
        self.roctx.stop(handle)

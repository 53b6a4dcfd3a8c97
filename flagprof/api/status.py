"""The question `status`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import msgspec

from flagprof.analysis.hang.status import Status, find_status
from flagprof.api import arguments
from flagprof.api.arguments import AnyPath
from flagprof.api.public import public_function
from flagprof.api.reading import pool_of
from flagprof.live.signs import look_at


@dataclass
class StatusAnswer:
    status: Status

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = msgspec.to_builtins(self.status)
        return document


def ask_status(
    path: AnyPath, *, run: str | None = None, attempt: int | None = None, scheduler: str | None = None
) -> StatusAnswer:
    """Is the job moving? If not, who holds it, and where is that rank?"""
    attempt = arguments.optional_count("attempt", attempt)
    job = look_at(arguments.path("path", path), arguments.optional_text("run", run), attempt, pool_of(scheduler))
    return StatusAnswer(find_status(job))


status = public_function("status", ask_status)

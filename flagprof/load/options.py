"""How a path is loaded."""

from __future__ import annotations

from dataclasses import dataclass, field

from flagprof.load.shelf import TraceShelf
from flagprof.model.summary import Detail, SummaryOptions


@dataclass(frozen=True)
class LoadOptions:
    run: str | None = None
    """The id of the run to read, or its beginning. None is the newest."""
    summary: SummaryOptions = field(default_factory=SummaryOptions)
    detail: Detail = Detail.EVERYTHING
    ranks: str | None = None
    """The ranks that are needed, as in `0-3,8`. Others may be left unread. None is all."""
    use_cache: bool = True
    shelf: TraceShelf = field(default_factory=TraceShelf)
    """Give a `temporary_shelf` where the ranks' events will be asked for, and each file is parsed only once."""

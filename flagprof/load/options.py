"""How a path is loaded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from flagprof.load.shelf import TraceShelf
from flagprof.model.summary import Detail, SummaryOptions


@dataclass(frozen=True)
class LoadOptions:
    run: str | None = None
    """The id of the run to read, or its beginning. None is the newest."""
    summary: SummaryOptions = field(default_factory=SummaryOptions)
    detail: Detail = Detail.EVERYTHING
    ranks: Sequence[tuple[int, int]] | None = None
    """The ranks that are needed, as inclusive spans. Others may be left unread. None is all."""
    use_cache: bool = True
    shelf: TraceShelf = field(default_factory=TraceShelf)
    """Give a `temporary_shelf` where the ranks' events will be asked for, and each file is parsed only once."""

    def wants(self, rank: int) -> bool:
        return self.ranks is None or any(low <= rank <= high for low, high in self.ranks)

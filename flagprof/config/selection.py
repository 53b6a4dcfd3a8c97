"""Which steps and which ranks: the one place where both rules live."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from flagprof.errors import FlagprofError

MAX_RANKS = 1_000_000
RING_STEPS = 4
"""How many of the last steps a backend with a ring keeps under `profile_slow_step`."""
PHASE_PREFIX = "phase:"
"""Begins the name of a range that marks a part of a step."""
ONE_PER_STAGE = "one_per_stage"
"""It is replaced by the ranks themselves before launch, in `config/stages.py`."""
_MOST_SPANS_SHOWN = 16
_FIRST_SPANS_SHOWN = 6
_NAMES = ("last", "one_per_node", ONE_PER_STAGE)
_SPAN = re.compile(r"(?P<low>[0-9]{1,18})(?:-(?P<high>[0-9]{1,18}))?")


@dataclass(frozen=True)
class Window:
    """The steps `start <= step < end`, where a step is numbered by the optimizer steps finished before it."""

    start: int
    end: int
    every: int | None = None
    """The window comes again this many steps after it began, for as long as the job runs."""

    def __post_init__(self) -> None:
        if self.start < 0:
            raise FlagprofError(f"profile_step_start is {self.start}, but steps count from 0. Set it to 0 or more.")
        if self.end <= self.start:
            fault = "empty" if self.end == self.start else "reversed"
            raise FlagprofError(
                f"The window is {fault}: profile_step_start is "
                f"{self.start} and profile_step_end is {self.end}. The end is exclusive, so set profile_step_end to "
                f"{self.start + 1} or more."
            )
        if self.every is not None and self.every <= self.length:
            raise FlagprofError(
                f"profile_every is {self.every}, which leaves no step between windows of {self.length}. "
                f"Set it to {self.length + 1} or more."
            )

    @property
    def planned(self) -> bool:
        return self != NO_WINDOW

    @property
    def length(self) -> int:
        return self.end - self.start

    def opening(self, step: int) -> int | None:
        """The first step of the window that holds `step`, if one does."""
        if step < self.start:
            return None
        offset = step - self.start
        if self.every:
            offset %= self.every
        if offset >= self.length:
            return None
        return step - offset

    def passed(self, step: int) -> bool:
        """Whether no window comes at or after `step`."""
        return not self.every and step >= self.end

    def due(self, first: int, last: int) -> int:
        """How many steps a run from `first` to `last` should capture.

        A single window is due whole. Of repeated windows, only the steps that the run reached are, and at least one.
        """
        if not self.planned:
            return 0
        if not self.every:
            return self.length
        return max(self._steps_before(last + 1, self.every) - self._steps_before(first, self.every), 1)

    def _steps_before(self, step: int, every: int) -> int:
        """How many steps below `step` lie in one of the repeated windows."""
        whole_rounds, into_round = divmod(max(step - self.start, 0), every)
        return whole_rounds * self.length + min(into_round, self.length)

    def __contains__(self, step: int) -> bool:
        return self.opening(step) is not None

    def __str__(self) -> str:
        if not self.planned:
            return "steps on demand"
        steps = f"step {self.start}" if self.length == 1 else f"steps {self.start}-{self.end - 1}"
        if self.every:
            return f"{steps}, again every {self.every}"
        return steps


NO_WINDOW = Window(2**53 - 2, 2**53 - 1)
"""For a job that is only watched: no run gets this far."""


@dataclass(frozen=True)
class Ranks:
    """A choice of global ranks, as inclusive spans and names. An empty choice means all."""

    spans: tuple[tuple[int, int], ...] = ()
    names: tuple[str, ...] = ()

    @classmethod
    def parse(cls, value: object) -> Ranks:
        """Read a list, one number, or text such as `0-7,56`, `[0, 8]`, `last`, `one_per_node` and `one_per_stage`."""
        spans = set()
        names = set()
        for word in _words(value):
            if word in _NAMES:
                names.add(word)
            elif word == "all":
                return cls()
            elif match := _SPAN.fullmatch(word):
                low, high = _ends(match)
                if high < low:
                    raise FlagprofError(f"profile_ranks has the reversed range {word}. Write {high}-{low}.")
                if high >= MAX_RANKS:
                    raise FlagprofError(f"profile_ranks has {word}, past the limit of {MAX_RANKS:,} ranks. Lower it.")
                spans.add((low, high))
            else:
                raise FlagprofError(
                    f"profile_ranks has {word!r}, which is not a rank. Give global ranks from 0, as in [0, 8] or "
                    '"0-7,56", or last, one_per_node or one_per_stage.'
                )
        return cls(_merged(spans), tuple(sorted(names)))

    @staticmethod
    def spans_of(text: str, noun: str) -> list[tuple[int, int]]:
        """Read the same notation where it chooses among ranks or steps that were recorded."""
        matches = [_SPAN.fullmatch(word) for word in _words(text)]
        if not matches or None in matches:
            raise FlagprofError(f"{text!r} is no choice of {noun}s. Write numbers and ranges, as in 12 or 0-3,8.")
        return [_ends(match) for match in matches if match]

    def with_stages(self, ranks: Iterable[int]) -> Ranks:
        """With these ranks in place of `one_per_stage`."""
        spans = _merged([*self.spans, *((rank, rank) for rank in ranks)])
        return Ranks(spans, tuple(name for name in self.names if name != ONE_PER_STAGE))

    def check(self, world_size: int) -> None:
        """Refuse a rank that the job does not have."""
        if ONE_PER_STAGE in self.names:
            raise FlagprofError(f"{ONE_PER_STAGE} can be given only in profile_ranks. Give the ranks' numbers.")
        highest = max((high for _, high in self.spans), default=0)
        if highest >= world_size:
            raise FlagprofError(
                f"profile_ranks has rank {highest}, but the job has {world_size} rank(s). "
                f"Choose from 0 to {world_size - 1}, or write last."
            )

    def selects(self, rank: int, world_size: int, first_on_node: bool) -> bool:
        return (
            not (self.spans or self.names)
            or any(low <= rank <= high for low, high in self.spans)
            or ("last" in self.names and rank == world_size - 1)
            or ("one_per_node" in self.names and first_on_node)
        )

    def expand(self, world_size: int, per_node: int) -> list[int]:
        """The chosen ranks of a job whose nodes all run `per_node` of them."""
        return [rank for rank in range(world_size) if self.selects(rank, world_size, rank % per_node == 0)]

    def __str__(self) -> str:
        if not self.spans and not self.names:
            return "all"
        spans = [_span(low, high) for low, high in self.spans]
        return ",".join([*spans, *self.names])


def is_rank_word(word: str) -> bool:
    """Whether a command-line word can continue a list of ranks."""
    return bool(re.fullmatch(r"(?:-?[0-9]|last|one[_-]per[_-](?:node|stage)|all|[\[\], ])+", word))


def compact(numbers: Iterable[int]) -> str:
    """Write numbers as `0-7,56`."""
    return ",".join(_span(low, high) for low, high in _merged((number, number) for number in numbers))


def abridged(numbers: Iterable[int]) -> str:
    """As `compact`, for people only: a long list becomes `0,8,16,24,32,40,...,16376 (2,048 in all)`."""
    distinct = set(numbers)
    spans = compact(distinct).split(",")
    if len(spans) <= _MOST_SPANS_SHOWN:
        return ",".join(spans)
    return f"{','.join(spans[:_FIRST_SPANS_SHOWN])},...,{spans[-1]} ({len(distinct):,} in all)"


def expand(text: str) -> tuple[int, ...]:
    """Read what `compact` has written of some ranks."""
    spans = _merged(Ranks.spans_of(text, "rank"))
    return tuple(rank for low, high in spans for rank in range(low, min(high + 1, MAX_RANKS)))


def _merged(spans: Iterable[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(spans):
        if merged:
            earlier_low, earlier_high = merged[-1]
            if low <= earlier_high + 1:
                merged[-1] = (earlier_low, max(high, earlier_high))
                continue
        merged.append((low, high))
    return tuple(merged)


def _ends(span: re.Match[str]) -> tuple[int, int]:
    """The lowest and the highest number of a span such as `0-7`. A single number is both."""
    return int(span["low"]), int(span["high"] or span["low"])


def _span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}-{high}"


def _words(value: object) -> Iterator[str]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _words(item)
    else:
        text = re.sub(r"(?<=[0-9])\s*-\s*(?=[0-9])", "-", str(value).lower()).replace("one-per-", "one_per_")
        yield from re.findall(r"""[^\s,\[\]"']+""", text)

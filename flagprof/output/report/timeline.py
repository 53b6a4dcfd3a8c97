"""The timeline as the JSON that scripts/lanes.js draws. Texts are listed once, and given by their indexes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from flagprof.analysis.job.members import noun_for
from flagprof.analysis.lanes.scene import Block, Detail, Label, Lane, Part, Pass, Place, Scenes, Span, State
from flagprof.errors import printable
from flagprof.output.breakdown import IDLE_CAUSES
from flagprof.output.report.side import Side
from flagprof.output.steps import list_ranks
from flagprof.output.text import shorten

_MEANINGS = {
    State.TRANSFER: "transfer",
    State.WAITING: "waiting for a rank",
    State.BUBBLE: "bubble: waiting for another stage",
    State.COMMUNICATION: "communication: waiting or transfer",
    State.IDLE: "idle",
    State.BETWEEN: "between steps",
}
_MOST_EXACT_ENTRIES = 100_000
"""A page with more has its lanes' times rounded, which makes them shorter to write."""
_TICKS_FOR_AN_ENTRY = 300
_MOST_LABELS = 4000
_LONGEST_NOTE = 100
_LONGEST_NAME = 400
_LONGEST_NAME_WHERE_MANY = 48
_MOST_NAME_CHARACTERS = 150_000
_MOST_NAMES = 6000


class Key(NamedTuple):
    """An entry of the legend."""

    part: Part
    title: str
    meaning: str


@dataclass
class Timeline:
    legend: list[Key]
    """In the order of the parts' indexes."""
    data: dict[str, Any]
    notes: dict[str, list[str]]
    """What was left out or is in doubt, by the side's title. What holds for all sides has an empty title."""

    @classmethod
    def of(cls, sides: list[Side]) -> Timeline | None:
        drawn = [side.inside.scenes for side in sides if side.inside.scenes]
        if not drawn:
            return None
        entries = sum(len(block) for scenes in drawn for lane in _lanes(scenes) for block in lane.blocks)
        encoder = _Encoder(is_exact=entries <= _MOST_EXACT_ENTRIES)
        data: dict[str, Any] = {
            "sides": [encoder.side(side, side.inside.scenes) for side in sides if side.inside.scenes]
        }
        data |= encoder.texts()
        by_side = {side.title: _notes(side, encoder) for side in sides}
        common = [note for note in by_side[sides[0].title] if all(note in notes for notes in by_side.values())]
        notes = {title: [note for note in own if note not in common] for title, own in by_side.items()} | {"": common}
        return cls([_key(part) for part in encoder.parts], data, {title: own for title, own in notes.items() if own})


def _lanes(scenes: Scenes) -> list[Lane]:
    return [lane for scene in scenes.scenes for lane in scene.lanes]


def _key(part: Part) -> Key:
    if part.state is State.WORK:
        return Key(part, part.name, part.name)
    if part.name:
        return Key(part, f"idle: {part.name}", f"idle: {part.name}, {IDLE_CAUSES.get(part.name, '')}")
    meaning = _MEANINGS[part.state]
    return Key(part, part.state.value if part.state is not State.BETWEEN else meaning, meaning)


def _notes(side: Side, encoder: _Encoder) -> list[str]:
    scenes = side.inside.scenes
    if scenes is None:
        return [side.inside.why_not]
    lanes = _lanes(scenes)
    notes = list(scenes.notes)
    if side.undrawn:
        notes.append(f"There is no lane for {shorten(list_ranks(side.undrawn), _LONGEST_NAME)}.")
    if not all(lane.is_whole for lane in lanes):
        notes.append("A lane with ! may have lost records, so that work can look like idling there.")
    if side.inside.why_no_replay:
        notes.append(f"There is no critical path. {side.inside.why_no_replay}")
    if any(len(block) > 1 for lane in lanes for block in lane.blocks):
        notes.append("Short stretches are merged, and drawn as shares of their time.")
    if not encoder.is_exact:
        notes.append("The lanes' times are rounded.")
    if not all(lane.detail for lane in lanes):
        notes.append("Only the ranks whose numbers are underlined have single kernels.")
    if any(lane.detail and lane.detail.left_out for lane in lanes):
        notes.append("The shortest kernels, or the least used streams, are left out.")
    if encoder.has_cut_texts:
        notes.append("Some names are shortened.")
    return notes


class _Encoder:
    def __init__(self, is_exact: bool) -> None:
        self.is_exact = is_exact
        self.has_cut_texts = False
        self.parts: dict[Part, int] = {}
        self._labels: dict[Label, int] = {}
        self._names: dict[tuple[str, str], int] = {}

    def side(self, side: Side, scenes: Scenes) -> dict[str, Any]:
        noun = noun_for(scenes.ranks)
        ranks = {
            number: {
                "label": f"{noun} {number}" if rank.rank is not None or len(scenes.ranks) > 1 else "the trace",
                "isNumbered": rank.rank is not None,
                "stage": scenes.stages.get(number),
            }
            for number, rank in scenes.ranks.items()
        }
        return {
            "title": side.title,
            "exportCommand": printable(side.given.export_command),
            "hasSteps": scenes.has_steps,
            "typical": scenes.typical,
            "slowest": scenes.slowest,
            "lead": next(iter(scenes.ranks)),
            "ranks": ranks,
            "steps": {scene.step: [self._lane(lane) for lane in scene.lanes] for scene in scenes.scenes},
            "places": [place and _place(place) for place in scenes.places],
        }

    def texts(self) -> dict[str, Any]:
        """`labels` are pairs of a part and a note, and `names` of a part and a kernel's name."""
        labels = [[self.parts[label.part], printable(shorten(label.note, _LONGEST_NOTE))] for label in self._labels]
        room = _LONGEST_NAME
        if sum(min(len(name), room) for name, _ in self._names) > _MOST_NAME_CHARACTERS:
            room = max(_MOST_NAME_CHARACTERS // len(self._names), _LONGEST_NAME_WHERE_MANY)
        self.has_cut_texts |= any(len(name) > room for name, _ in self._names)
        names = [[self.parts[_part_of(category)], printable(shorten(name, room))] for name, category in self._names]
        return {"labels": labels, "names": names}

    def _lane(self, lane: Lane) -> dict[str, Any]:
        entries = sum(map(len, lane.blocks))
        tick_ns = 1 if self.is_exact else max(lane.wall_ns // (_TICKS_FOR_AN_ENTRY * entries), 1)
        fields: dict[str, Any] = {
            "rank": lane.rank,
            "start": lane.start_ns,
            "wall": lane.wall_ns,
            "tick": tick_ns,
            "blocks": self._blocks(lane.blocks, tick_ns),
        }
        optional = {
            "before": lane.before and [self._label(lane.before[0]), lane.before[1]],
            "isDamaged": not lane.is_whole,
            "passes": [_pass(each) for each in lane.passes],
            "critical": _flat(lane.critical),
            "rows": lane.detail and self._rows(lane.detail),
        }
        return fields | {name: value for name, value in optional.items() if value}

    def _blocks(self, blocks: list[Block], tick_ns: int) -> list[list[int]]:
        """Each is a label and a length in ticks, or several such. The ends are rounded, so that no error builds up."""
        encoded = []
        reached_ns = 0
        for block in blocks:
            numbers = []
            for label, time_ns in block:
                ticks = (reached_ns + time_ns) // tick_ns - reached_ns // tick_ns
                reached_ns += time_ns
                if ticks:
                    numbers += [self._label(label), ticks]
            if numbers:
                encoded.append(numbers)
        return encoded

    def _rows(self, detail: Detail) -> list[dict[str, Any]]:
        """Each event is three numbers: its name, its start after that of the one before, and its length."""
        rows = []
        for row in detail.rows:
            numbers = []
            before_ns = 0
            for span, name, category in row.events:
                numbers += [self._name(name, category), span.start_ns - before_ns, span.end_ns - span.start_ns]
                before_ns = span.start_ns
            rows.append({"title": row.title, "events": numbers})
        return rows

    def _label(self, label: Label) -> int:
        if label not in self._labels and len(self._labels) >= _MOST_LABELS:
            label = Label(label.part)
        self.parts.setdefault(label.part, len(self.parts))
        return self._labels.setdefault(label, len(self._labels))

    def _name(self, name: str, category: str) -> int:
        if (name, category) not in self._names and len(self._names) >= _MOST_NAMES:
            name = "(its name is left out)"
            self.has_cut_texts = True
        self.parts.setdefault(_part_of(category), len(self.parts))
        return self._names.setdefault((name, category), len(self._names))


def _part_of(category: str) -> Part:
    return Part(State.COMMUNICATION) if category == State.COMMUNICATION else Part(State.WORK, category)


def _pass(each: Pass) -> list[Any]:
    return [*each.span, each.phase, each.position, each.microbatch, each.chunk]


def _flat(spans: list[Span]) -> list[int]:
    return [time_ns for span in spans for time_ns in span]


def _place(place: Place) -> dict[str, Any]:
    spans = {rank: _flat(own) for rank, own in place.spans.items()}
    return {"step": place.step, "rank": place.rank, "spans": spans, "state": place.state}

"""How two runs' settings, versions and machines differ."""

from __future__ import annotations

import re
from dataclasses import dataclass

from flagprof.masking import is_plainly_harmless
from flagprof.model.summary import Rank

_WHY_IT_MATTERS = {
    "device": "ran on different devices",
    "world_size": "have different world sizes",
    "step_source": "mark their steps differently, so a step may not cover the same work",
    "step_marker": "mark their steps with different ranges, so a step may not cover the same work",
    "format": "were recorded by different profilers, whose overheads differ",
    "shapes": "differ in recording operators and their shapes, which slows the host",
    "operators": "differ in recording operators, which slows the host",
    "callstack": "differ in recording call stacks, which slows the host",
}
_NOT_SHOWN = "(not shown)"
_PLAIN_NAME = re.compile(r"[-+]*[a-z](?:[a-z_.-]|[A-Z][a-z]{2}|\d{1,3}(?![a-z\d]))*")
"""A secret that has a `=` or begins with `--` is taken for a name too."""
_VERSION = re.compile(
    r"\d{1,4}(?:\.\d{1,5})+(?:\.?(?:a|b|rc|dev|post)\d*)*(?:\+(?:cpu|cu|rocm|das|dtk|git)?[\da-f.]{0,12})?"
)


@dataclass
class Difference:
    name: str
    base: str | None
    new: str | None

    def fit_to_share(self) -> Difference:
        """A trainer's argument may be a secret under any name, so only plainly harmless values are kept."""
        if self.name in _WHY_IT_MATTERS or (self.base and self.new and _are_versions(self.base, self.new)):
            return self
        base, new = (
            value if value is None or is_plainly_harmless(self.name, value) else _NOT_SHOWN
            for value in (self.base, self.new)
        )
        return Difference(self.name if _PLAIN_NAME.fullmatch(self.name) else _NOT_SHOWN, base, new)


def _are_versions(*values: str) -> bool:
    return all(_VERSION.fullmatch(value) for value in values)


def differences(base: Rank, new: Rank) -> list[Difference]:
    """What is known of both and differs. A flag on one side only has the other as None."""
    before, after = _facts(base), _facts(new)
    if "shapes" in before and "shapes" in after:  # Else whether there are operators is the only sign of it.
        before.pop("operators", None)
    found = [
        Difference(name, before[name], after[name]) for name in before if after.get(name, before[name]) != before[name]
    ]
    if base.manifest and new.manifest:
        before, after = _arguments(base.manifest.command), _arguments(new.manifest.command)
        names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
        found += [Difference(name, before.get(name), after.get(name)) for name in names]
    return found


def same_vendor(base: Rank, new: Rank) -> bool:
    """Kernels' names mean nothing across vendors."""
    on_hip = {
        rank.format.startswith(("hip", "roc"))
        or bool(re.search("AMD|Instinct|DCU|gfx|hip_", f"{rank.device}{rank.versions}"))
        for rank in (base, new)
        if rank.format
    }
    return len(on_hip) < 2


def comparability(found: list[Difference]) -> list[str]:
    return [
        f"The runs may not be comparable: they {_WHY_IT_MATTERS[each.name]} ({each.base} and {each.new})."
        for each in found
        if each.name in _WHY_IT_MATTERS
    ]


def _facts(rank: Rank) -> dict[str, str]:
    facts = {name: getattr(rank, name) for name in ("device", "world_size", "step_source", "step_marker", "format")}
    facts |= rank.settings | rank.versions
    if rank.format == "kineto" and rank.kernels and rank.step_source != "trace":
        facts["operators"] = any(step.operators for step in rank.steps)
    return {name: str(value) for name, value in facts.items() if value is not None}


def _arguments(command: list[str]) -> dict[str, str]:
    """A command line as `--flag` or Hydra key to value."""
    words: dict[str, list[str]] = {"program": []}
    current = "program"
    for word in command:
        if match := re.fullmatch(r"(--[^=]+)(?:=(.*))?|([+\w.]+)=([^=].*)", word, re.S):
            current, value = match[1] or match[3], match[2] or match[4]
            words[current] = [value] if value else []
        else:
            words[current].append(word)
    return {name: " ".join(values) or "on" for name, values in words.items()}

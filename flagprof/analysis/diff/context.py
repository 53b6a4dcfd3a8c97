"""How two runs' settings, versions and machines differ."""

from __future__ import annotations

import re
from dataclasses import dataclass

from flagprof.enums import StrEnum
from flagprof.masking import is_plainly_harmless
from flagprof.model.summary import STEPS_FROM_TRACE, Rank


class Fact(StrEnum):
    """Something about a recording that must be the same on both sides for a fair comparison."""

    DEVICE = "device"
    WORLD_SIZE = "world_size"
    STEP_SOURCE = "step_source"
    STEP_MARKER = "step_marker"
    FORMAT = "format"
    SHAPES = "shapes"
    OPERATORS = "operators"
    CALLSTACK = "callstack"


_WHY_IT_MATTERS: dict[str, str] = {
    Fact.DEVICE: "ran on different devices",
    Fact.WORLD_SIZE: "have different world sizes",
    Fact.STEP_SOURCE: "mark their steps differently, so a step may not cover the same work",
    Fact.STEP_MARKER: "mark their steps with different ranges, so a step may not cover the same work",
    Fact.FORMAT: "were recorded by different profilers, whose overheads differ",
    Fact.SHAPES: "differ in recording operators and their shapes, which slows the host",
    Fact.OPERATORS: "differ in recording operators, which slows the host",
    Fact.CALLSTACK: "differ in recording call stacks, which slows the host",
}
_NOT_SHOWN = "(not shown)"
_PLAIN_NAME = re.compile(r"[-+]*[a-z](?:[a-z_.-]|[A-Z][a-z]{2}|\d{1,3}(?![a-z\d]))*")
"""The argument names that may be shown. Not all may: a secret that has a `=` or begins with `--` passes for a name."""
_VERSION = re.compile(
    r"""
    \d{1,4}(?:\.\d{1,5})+                               # The release, as in 2.7.1.
    (?:\.?(?:a|b|rc|dev|post)\d*)*                      # Its stage, as in rc1.
    (?:\+(?:cpu|cu|rocm|das|dtk|git)?[\da-f.]{0,12})?   # The build, as in +cu126.
    """,
    re.VERBOSE,
)
_FLAG = re.compile(r"(?P<name>--[^=]+)(?:=(?P<value>.*))?", re.DOTALL)
_HYDRA_OVERRIDE = re.compile(r"(?P<name>[+\w.]+)=(?P<value>[^=].*)", re.DOTALL)
_PROGRAM = "program"
"""The name of the words of a command that come before its first flag."""
_TORCH_FORMAT = "kineto"
_HIP_FORMAT_PREFIXES = ("hip", "roc")
_HIP_DEVICE_OR_VERSION = re.compile("AMD|Instinct|DCU|gfx|hip_")


@dataclass
class Difference:
    name: str
    """A `Fact`, a package that has a version, or an argument of the trainer."""
    base: str | None
    new: str | None

    def fit_to_share(self) -> Difference:
        """A trainer's argument may be a secret under any name, so only plainly harmless values are kept."""
        if self.name in _WHY_IT_MATTERS or (_is_version(self.base) and _is_version(self.new)):
            return self
        name = self.name if _PLAIN_NAME.fullmatch(self.name) else _NOT_SHOWN
        return Difference(name, self._shown(self.base), self._shown(self.new))

    def _shown(self, value: str | None) -> str | None:
        if value is None or is_plainly_harmless(self.name, value):
            return value
        return _NOT_SHOWN


def _is_version(value: str | None) -> bool:
    return value is not None and _VERSION.fullmatch(value) is not None


def differences(base: Rank, new: Rank) -> list[Difference]:
    """What is known of both and differs. A flag on one side only has the other as None."""
    found = _differing_facts(_facts(base), _facts(new))
    if base.manifest and new.manifest:
        found += _differing_arguments(_arguments(base.manifest.command), _arguments(new.manifest.command))
    return found


def comparability(found: list[Difference]) -> list[str]:
    """A warning for each difference that makes the comparison unfair."""
    return [
        f"The runs may not be comparable: they {_WHY_IT_MATTERS[each.name]} ({each.base} and {each.new})."
        for each in found
        if each.name in _WHY_IT_MATTERS
    ]


def same_vendor(base: Rank, new: Rank) -> bool:
    """Kernels' names mean nothing across vendors. A rank of no known format is taken to match."""
    if not base.format or not new.format:
        return True
    return _ran_on_hip(base) == _ran_on_hip(new)


def _ran_on_hip(rank: Rank) -> bool:
    if rank.format and rank.format.startswith(_HIP_FORMAT_PREFIXES):
        return True
    return _HIP_DEVICE_OR_VERSION.search(f"{rank.device}{rank.versions}") is not None


def _differing_facts(base: dict[str, str], new: dict[str, str]) -> list[Difference]:
    names = [name for name in base if name in new and base[name] != new[name]]
    # Whether there are operators is a sign of the shapes setting, and is only needed where that is not known.
    if Fact.SHAPES in base and Fact.SHAPES in new:
        names = [name for name in names if name != Fact.OPERATORS]
    return [Difference(name, base[name], new[name]) for name in names]


def _differing_arguments(base: dict[str, str], new: dict[str, str]) -> list[Difference]:
    return [Difference(name, base.get(name), new.get(name)) for name in base | new if base.get(name) != new.get(name)]


def _facts(rank: Rank) -> dict[str, str]:
    """What is known of a rank's recording, settings and versions."""
    facts: dict[str, object] = {
        Fact.DEVICE: rank.device,
        Fact.WORLD_SIZE: rank.world_size,
        Fact.STEP_SOURCE: rank.step_source,
        Fact.STEP_MARKER: rank.step_marker,
        Fact.FORMAT: rank.format,
        **rank.settings,
        **rank.versions,
    }
    if rank.format == _TORCH_FORMAT and rank.kernels and rank.step_source != STEPS_FROM_TRACE:
        facts[Fact.OPERATORS] = any(step.operators for step in rank.captured_steps)
    return {name: str(value) for name, value in facts.items() if value is not None}


def _arguments(command: list[str]) -> dict[str, str]:
    """The value of each `--flag` and Hydra key of a command line. A flag with no value is "on"."""
    name = _PROGRAM
    values: dict[str, list[str]] = {name: []}
    for word in command:
        match = _FLAG.fullmatch(word) or _HYDRA_OVERRIDE.fullmatch(word)
        if match is None:
            values[name].append(word)
            continue
        name = match["name"]
        values[name] = []
        if match["value"]:
            values[name].append(match["value"])
    return {name: " ".join(words) or "on" for name, words in values.items()}

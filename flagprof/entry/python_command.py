"""Take a Python command line apart as the interpreter does."""

from __future__ import annotations

import re
from dataclasses import dataclass

# Switches, then perhaps one option whose value is the rest of the word, or else the next word.
_SHORT_OPTIONS = re.compile(r"-([^-cmWX]*)(?:([cmWX])(.*))?", re.S)
_IGNORING_OUR_VARIABLES = "IES"


@dataclass
class PythonCommand:
    interpreter: list[str]
    """The interpreter and its options."""
    program: list[str]
    """A script, or `-m` or `-c` with its value. Empty where Python reads standard input."""
    arguments: list[str]
    switches: str
    """The letters of its one-letter options that take no value."""

    @classmethod
    def parse(cls, command: list[str]) -> PythonCommand:
        interpreter = command[:1]
        rest = command[1:]
        switches = ""
        while rest and rest[0].startswith("-") and rest[0] != "-":
            word = rest.pop(0)
            short = _SHORT_OPTIONS.fullmatch(word)
            if short is None:
                interpreter.append(word)
                if word == "--":
                    break
                if word == "--check-hash-based-pycs" and rest:
                    interpreter.append(rest.pop(0))
                continue
            own_switches, option, value = short.groups()
            switches += own_switches
            if option in ("c", "m"):
                if own_switches:
                    interpreter.append(f"-{own_switches}")
                if value:
                    rest.insert(0, value)
                return cls(interpreter, [f"-{option}", *rest[:1]], rest[1:], switches)
            interpreter.append(word)
            if option and not value and rest:
                interpreter.append(rest.pop(0))
        return cls(interpreter, rest[:1], rest[1:], switches)

    @property
    def words(self) -> list[str]:
        return [*self.interpreter, *self.program, *self.arguments]

    @property
    def argv_at_start(self) -> list[object]:
        """The first item and the length of `sys.argv` as Python starts, by which it tells that it is the trainer."""
        return [self.program[0] if self.program else "", len(self.arguments) + 1]

    @property
    def obstacle(self) -> str | None:
        """Why flagprof cannot get into this Python, if it cannot."""
        for switch in _IGNORING_OUR_VARIABLES:
            if switch in self.switches:
                return f"Python's -{switch} option keeps flagprof from attaching. Leave it out."
        return None

"""Make a question's public Python function."""

from __future__ import annotations

import functools
import inspect
import json as plain_json
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol

from flagprof.api.reading import EmptyRunError
from flagprof.errors import FlagprofError
from flagprof.output import json

Options = ParamSpec("Options")


class Answer(Protocol):
    def document(self) -> dict[str, Any]:
        """What the command prints under `--json`."""


def public_function(name: str, ask: Callable[Options, Answer]) -> Callable[Options, dict[str, Any]]:
    """A function with the parameters and the docstring of `ask`, which returns the answer as plain JSON values."""
    signature = inspect.signature(ask).replace(return_annotation="dict[str, Any]")

    @functools.wraps(ask)
    def function(*arguments: Options.args, **options: Options.kwargs) -> dict[str, Any]:
        signature.bind(*arguments, **options)  # Or the TypeError for an unknown keyword would name `ask`.
        try:
            answer = ask(*arguments, **options)
        except EmptyRunError as error:
            raise FlagprofError(error.with_causes()) from None  # A program does not see the warnings that give them.
        document: dict[str, Any] = plain_json.loads("".join(json.pieces(answer.document())))
        return document

    function.__name__ = function.__qualname__ = name
    function.__annotations__ = ask.__annotations__ | {"return": "dict[str, Any]"}
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function

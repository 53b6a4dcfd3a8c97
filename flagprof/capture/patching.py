"""Change a trainer's functions from outside, without importing the trainer and without showing in its tracebacks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from flagprof.errors import say

_waiting: dict[str, list[Callable[[Any], None]]] = {}


def after_import(name: str, patch: Callable[[Any], None]) -> None:
    """Call `patch(module)` as soon as the module has run, before whoever imports it can take names from it."""
    if name in sys.modules:
        _apply(patch, sys.modules[name])
        return
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _waiting.setdefault(name, []).append(patch)


def surround(owner: Any, name: str, context: Callable[..., AbstractContextManager[Any]]) -> None:
    """Run every call of `owner.name` inside `context(*args, **kwargs)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def surrounded(*args: Any, **kwargs: Any) -> Any:
        with context(*args, **kwargs):
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise

    setattr(owner, name, surrounded)


def observe(
    owner: Any,
    name: str,
    before: Callable[[Any], None] = lambda instance: None,
    after: Callable[[Any, bool], None] = lambda instance, returned: None,
    compilable: bool = False,
) -> None:
    """Call `before(instance)` and `after(instance, returned)` around every call of a method.

    Where torch.compile may trace a `compilable` one, they run outside the graph, or not at all if it must be whole.
    """
    original = getattr(owner, name)
    hooks = _Hooks(before, after)
    if compilable:
        torch = sys.modules["torch"]
        hooks.before = torch.compiler.disable(before)
        hooks.after = torch.compiler.disable(after)
        is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._dynamo.is_compiling
        must_be_whole = torch.compiler.assume_constant_result(_graph_must_be_whole)
        hooks.barred = lambda: is_compiling() and must_be_whole()

    @functools.wraps(original)
    def observed(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        if hooks.barred():
            return original(instance, *args, **kwargs)
        hooks.before(instance)
        try:
            result = original(instance, *args, **kwargs)
        except BaseException as error:
            hooks.after(instance, False)
            hooks.hide_frame(error)
            raise
        hooks.after(instance, True)
        return result

    setattr(owner, name, observed)


class _Hooks:
    def __init__(self, before: Callable[[Any], None], after: Callable[[Any, bool], None]) -> None:
        self.before = before
        self.after = after
        self.hide_frame = hide_frame
        self.barred: Callable[[], bool] = bool
        """Whether the hooks must not run for this call. `bool()` is the cheapest call that says no."""

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle copies a script's own classes whole. The copy of an observed method is barred for good."""
        return functools.partial(SimpleNamespace, barred=functools.partial(bool, True)), ()


def _graph_must_be_whole() -> bool:
    """Called as torch.compile traces, with `fullgraph=True` or its like."""
    try:
        tracer = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx()
        return bool(tracer.one_graph or getattr(tracer, "error_on_graph_break", False))
    except (KeyError, AttributeError):
        return False


def hide_from_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile from compiling a function that runs between its graphs, and all that the function calls."""
    torch = sys.modules["torch"]
    frames = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):  # This way imports the compiler, and costs more in each call.
        disabled: Callable[..., Any] = torch.compiler.disable(function)
        return disabled
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def leave_uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile from compiling a function, but not from compiling what the function calls."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        actions = frames._FrameAction
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
    else:
        frames.skip_code(function.__code__)
    return function


def hide_frame(error: BaseException) -> None:
    """Take the frame that has just caught `error` out of its traceback."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next


def _apply(patch: Callable[[Any], None], module: ModuleType) -> None:
    try:
        patch(module)
    except Exception as error:
        say(f"WARNING: could not attach to {module.__name__} ({error!r}). Training goes on.")


class _Finder:
    """Lets the other finders find a watched module, and then wraps its loader."""

    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._asking:
            return None
        self._asking.add(name)  # Another import hook may ask every finder too.
        try:
            spec = _ask_every_finder(name, path, target)
        finally:
            self._asking.discard(name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


def _ask_every_finder(name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
            return spec
    return None


class _Loader:
    """Runs a module with its real loader, and then applies the patches that wait for it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._real
        try:
            self._real.exec_module(module)
        except BaseException as error:
            hide_frame(error)
            raise
        for patch in _waiting.pop(self._spec.name, ()):
            _apply(patch, module)


_FINDER = _Finder()

"""The command line: one module for each verb, and the one place where an error becomes a message and an exit code."""

from __future__ import annotations

import atexit
import contextlib
import errno
import gc
import io
import mmap
import os
import sys
import traceback
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Annotated, TextIO

import typer

from flagprof.cli.exit_codes import ExitCode
from flagprof.cli.writing import Output
from flagprof.errors import FlagprofError, say
from flagprof.traces.io import second_core
from flagprof.version import __version__

VERBS = (
    "demo",
    "run",
    "steps",
    "kernels",
    "diff",
    "baseline",
    "ranks",
    "collectives",
    "explain",
    "roofline",
    "report",
    "export",
    "status",
    "trigger",
    "doctor",
)
"""Each is a function in a module of the same name. The help lists them in this order."""
_CONTEXT_SETTINGS = {
    "run": {"ignore_unknown_options": True},
    "roofline": {"allow_extra_args": True},
    "doctor": {"ignore_unknown_options": True},
}
_COMMANDS_THAT_START_TRAINERS = ("run", "demo", "doctor")
_NUMPY_ADDRESS_SPACE_BYTES = 128 << 20
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_COLLECTIONS_BETWEEN_DEEPER_ONES = 1000
_OUT_OF_MEMORY_SIGNS = ("failed to map segment", "can't start new thread", "bad_alloc")
"""The loader, Python and Arrow give these failures no type or number of their own, only this text."""


def app_of(verbs: Iterable[str]) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_top)
    for verb in verbs:
        command = getattr(import_module(f"{__name__}.{verb}"), verb)
        summary = (command.__doc__ or "").partition("\n")[0]  # Given as the short help, it is wrapped and not cut off.
        app.command(context_settings=_CONTEXT_SETTINGS.get(verb), short_help=summary)(command)
    return app


def _verbs_for(arguments: Sequence[str]) -> Sequence[str]:
    """Typer takes a millisecond or two to set each up, so one that is asked for by name is the only one."""
    return arguments[:1] if arguments and arguments[0] in VERBS else VERBS


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"flagprof {__version__}")
        raise typer.Exit


def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Profile chosen steps of a training job. See what to fix first, what changed, who is late and who hung."""
    if context.invoked_subcommand not in _COMMANDS_THAT_START_TRAINERS and "numpy" not in sys.modules:
        second_core.allow()
        _prepare_for_numpy()
        _collect_garbage_rarely()


def _collect_garbage_rarely() -> None:
    """A command keeps nearly all that it makes, so searching that for garbage only takes time, at its exit too."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _COLLECTIONS_BETWEEN_DEEPER_ONES)
    atexit.register(gc.freeze)


def _prepare_for_numpy() -> None:
    """NumPy's OpenBLAS starts a thread for each core, which we do not need. Short of memory, it exits with 1.

    Taking the memory once beforehand turns that into an exception.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    mmap.mmap(-1, _NUMPY_ADDRESS_SPACE_BYTES, mmap.MAP_PRIVATE).close()


def main(arguments: Sequence[str] | None = None) -> int:
    _reopen_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with contextlib.redirect_stdout(Output(sys.stdout)):
            app = app_of(_verbs_for(sys.argv[1:] if arguments is None else arguments))
            app(arguments, prog_name="flagprof")
    except FlagprofError as error:
        say(f"error: {error}")
        return ExitCode.ERROR.value
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except Exception as error:  # Python would exit with 1, which a gate takes for a regression.
        if _is_out_of_memory(error):
            say("error: Out of memory. Use a machine or a `ulimit -v` with more, or give fewer traces at a time.")
        else:
            traceback.print_exc()
        return ExitCode.ERROR.value
    return ExitCode.FINE.value


def _reopen_closed_streams() -> None:
    """Someone who closed a stream, as with `>&-`, wants only the exit code."""
    if sys.stdout is None:
        sys.stdout = _open_to_nowhere(1)
    if sys.stderr is None:
        sys.stderr = _open_to_nowhere(2)


def _open_to_nowhere(descriptor: int) -> TextIO:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    os.set_inheritable(descriptor, True)
    return os.fdopen(descriptor, "w", closefd=False)


def _is_out_of_memory(error: BaseException) -> bool:
    """A limit on memory also shows as a library that cannot be mapped, or a thread that cannot be started."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    if any(sign in str(error) for sign in _OUT_OF_MEMORY_SIGNS):
        return True
    return error.__cause__ is not None and _is_out_of_memory(error.__cause__)

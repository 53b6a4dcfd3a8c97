"""rocprofv3 is launched paused where its release allows that."""

from __future__ import annotations

from flagprof.capture.backends.launcher import Launch, Launcher, Setting
from flagprof.errors import FlagprofError

_WANTED = (
    "--kernel-trace",
    "--marker-trace",  # Without it, Pause and Resume are not intercepted.
    "--hip-runtime-trace",
    "--memory-copy-trace",
    # Its own handlers can hang on data loaders, and take SIGTERM from a trainer that would save a checkpoint.
    "--disable-signal-handlers",
)
_FALSE_WORDS = ("0", "f", "false", "n", "no", "off")


class Rocprofv3Launcher(Launcher):
    required_options = ("--kernel-trace", "--marker-trace", "--output-format")
    usual_folder = "/opt/rocm/bin"
    execs = True

    def build(self, setting: Setting) -> Launch:
        tool = setting.tool
        wanted = list(_WANTED)
        if not tool.counter_groups:  # Some releases crash with both.
            wanted.append("--selected-regions")
        options = [option for option in wanted if setting.offers(option) and not tool.has(option)]
        if not tool.has("--output-format", "-f"):
            options += ["--output-format", "csv"]
        output = setting.folder / "rocprofv3"
        # %rank% is not torchrun's rank, and %pid% keeps a child process from overwriting the rank's files.
        files = ["-d", str(output), "-o", f"rank{setting.identity.rank}_%pid%"]
        command = [setting.binary, *options, *files, *tool.arguments, "--"]
        if not _is_on("--marker-trace", command):
            raise FlagprofError("rocprofv3_args turns --marker-trace off, but the window needs it. Remove it.")
        return Launch(command, output, notes={"starts_paused": _is_on("--selected-regions", command)})


def _is_on(switch: str, options: list[str]) -> bool:
    """A switch of rocprofv3 may have a truth value, after `=` or as the next word. Its last use counts."""
    is_on = False
    for word, next_word in zip(options, [*options[1:], ""], strict=True):
        name, _, value = word.partition("=")
        if name == switch:
            is_on = (value or next_word).lower() not in _FALSE_WORDS
    return is_on

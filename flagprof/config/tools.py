"""The settings of the vendors' profilers, with the HIPPROF_* variables of FlagScale's wrapper."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from flagprof.config.keys import read_integer
from flagprof.config.schema import ProfileConfig
from flagprof.errors import FlagprofError

BINARIES = {"hipprof": "hipprof", "nsys": "nsys", "rocprofv3": "rocprofv3", "rocprof-sys": "rocprof-sys-run"}
BINARIES["rocprof-compute"] = "rocprof-compute"
_COUNTERS = ("--pmc", "--pmc-read", "--pmc-write")
RERUNS = "Each pass reruns the trainer, and a rank that starts again finds that the others have left."
DOMAINS = ("HIP", "HIPTX", "RCCL", "HSA")
_USUAL_DOMAINS = ["HIP", "RCCL", "HIPTX"]  # HSA tracing ignores the window, and logs millions of calls.

# Options that would take the window or the output away from flagprof, or run the trainer a second time.
_RESERVED = {
    "hipprof": (
        *("-o", "--session", "--session-client", "--start", "--stop", "--flush", "--exit"),
        *("--db", "--db-path", "--db-merge"),
    ),
    "nsys": ("-o", "--output", "-c", "--capture-range", "--capture-range-end", "-p", "--nvtx-capture", "--kill"),
    "rocprofv3": (
        *("-o", "--output-file", "-d", "--output-directory", "-P", "--collection-period"),
        *("-p", "--pid", "--attach"),  # In ROCm 6.4, -p is --collection-period.
    ),
    "rocprof-sys": (
        *("-o", "--output", "--selected-regions", "--fork"),
        *("-w", "--wait", "-d", "--duration", "--periods", "--trace-wait", "--trace-duration", "--trace-periods"),
    ),
    "rocprof-compute": ("-d", "--output-directory", "-p", "--path", "--attach-pid"),  # Before 3.10, -d is --dispatch.
}


@dataclass(frozen=True)
class Tool:
    binary: str
    arguments: list[str] = field(default_factory=list)
    control_timeout_s: float = 30
    finish_timeout_s: float = 1800
    # These are hipprof's alone.
    session: str | None = None
    output_dir: str | None = None
    domains: list[str] = field(default_factory=list)
    domains_given: bool = False
    group_stream: bool = False
    segment_size: int | None = None

    @property
    def counter_groups(self) -> int:
        """How many of the user's own arguments ask hipprof or rocprofv3 for hardware counters."""
        return sum(word.partition("=")[0] in _COUNTERS for word in self.arguments)

    def has(self, *options: str) -> bool:
        """Whether the user's own arguments hold one of these options."""
        return any(word.partition("=")[0] in options for word in self.arguments)


def resolve_tool(name: str, config: ProfileConfig, env: Mapping[str, str]) -> Tool:
    prefix = name.replace("-", "_")
    from_variable = env.get("HIPPROF_BIN_PATH") if name == "hipprof" else None
    binary = os.path.expanduser(getattr(config, f"{prefix}_bin_path") or from_variable or BINARIES[name])
    for key in ("profile_control_timeout", "profile_finish_timeout"):
        if not 0 < getattr(config, key) <= 1e6:
            raise FlagprofError(f"{key} is {getattr(config, key)}. Set it to between 0 and 1,000,000 seconds.")
    tool = Tool(
        os.path.abspath(binary) if os.sep in binary else binary,
        getattr(config, f"{prefix}_args") or [],
        config.profile_control_timeout,
        config.profile_finish_timeout,
        **(_hipprof(config, env) if name == "hipprof" else {}),  # type: ignore[arg-type]
    )
    for option in (*_RESERVED[name], "--"):
        if tool.has(option):
            raise FlagprofError(
                f"{prefix}_args has {option}, but flagprof sets the window and the output and runs the trainer once. "
                "Remove it."
            )
    if tool.counter_groups > 1 or (name == "rocprofv3" and tool.has("-i", "--input")):
        raise FlagprofError(f"{prefix}_args asks for several passes of counters. {RERUNS} Give one --pmc option.")
    return tool


def _hipprof(config: ProfileConfig, env: Mapping[str, str]) -> dict[str, object]:
    given = re.findall(r"[^\s,\[\]]+", " ".join(config.hipprof_trace or [env.get("HIPPROF_TRACE", "")]).upper())
    if unknown := [domain for domain in given if domain not in (*DOMAINS, "NONE")]:
        raise FlagprofError(f"hipprof_trace or HIPPROF_TRACE has {unknown[0]}. Choose from {', '.join(DOMAINS)}.")
    session = config.hipprof_session_id or env.get("HIPPROF_SESSION_ID") or env.get("HIPPROF_SESSION_ID_PREFIX")
    output = config.hipprof_output_dir or env.get("HIPPROF_OUTPUT_DIR")
    return {
        "session": session or "flagprof",
        "output_dir": os.path.abspath(os.path.expanduser(output)) if output else None,
        "domains": [domain for domain in dict.fromkeys(given) if domain != "NONE"] if given else _USUAL_DOMAINS,
        "domains_given": bool(given),
        "group_stream": env.get("HIPPROF_GROUP_STREAM", "1").lower() in ("1", "true"),
        "segment_size": read_integer(env.get("HIPPROF_SEGMENT_SIZE") or 50000, "HIPPROF_SEGMENT_SIZE"),
    }

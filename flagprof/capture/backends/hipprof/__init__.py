"""hipprof, of Hygon's DTK. The HIPPROF_* variables are those of FlagScale's own wrapper."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from flagprof.config.keys import read_integer
from flagprof.config.profilers import Profiler, Program
from flagprof.config.tools import Tool
from flagprof.errors import FlagprofError

_DOMAINS = ("HIP", "HIPTX", "RCCL", "HSA")
_NO_DOMAIN = "NONE"
_USUAL_DOMAINS = ("HIP", "RCCL", "HIPTX")  # HSA tracing ignores the window, and logs millions of calls.
_USUAL_SEGMENT_SIZE = 50000


def _configure(tool: Tool, settings: Mapping[str, Any], env: Mapping[str, str]) -> Tool:
    given_domains = _given_domains(settings, env)
    domains = [domain for domain in given_domains or _USUAL_DOMAINS if domain != _NO_DOMAIN]
    session = settings["hipprof_session_id"] or env.get("HIPPROF_SESSION_ID") or env.get("HIPPROF_SESSION_ID_PREFIX")
    output = settings["hipprof_output_dir"] or env.get("HIPPROF_OUTPUT_DIR")
    return dataclasses.replace(
        tool,
        session=session or "flagprof",
        output_dir=os.path.abspath(os.path.expanduser(output)) if output else None,
        domains=domains,
        domains_given=bool(given_domains),
        group_stream=env.get("HIPPROF_GROUP_STREAM", "1").lower() in ("1", "true"),
        segment_size=read_integer(env.get("HIPPROF_SEGMENT_SIZE") or _USUAL_SEGMENT_SIZE, "HIPPROF_SEGMENT_SIZE"),
    )


def _given_domains(settings: Mapping[str, Any], env: Mapping[str, str]) -> list[str]:
    """The words that the user gave for the APIs to trace, each once."""
    words = settings["hipprof_trace"] or [env.get("HIPPROF_TRACE", "")]
    given = re.findall(r"[^\s,\[\]]+", " ".join(words).upper())
    for domain in given:
        if domain not in (*_DOMAINS, _NO_DOMAIN):
            raise FlagprofError(f"hipprof_trace or HIPPROF_TRACE has {domain}. Choose from {', '.join(_DOMAINS)}.")
    return list(dict.fromkeys(given))


PROFILER = Profiler(
    name="hipprof",
    backend=f"{__name__}.backend:HipprofBackend",
    program=Program(
        binary="hipprof",
        launcher=f"{__name__}.launcher:HipprofLauncher",
        reserved_options=(
            "-o",
            "--session",
            "--session-client",
            "--start",
            "--stop",
            "--flush",
            "--exit",
            "--db",
            "--db-path",
            "--db-merge",
        ),
        binary_variable="HIPPROF_BIN_PATH",
        configure=_configure,
    ),
    ranks_variable="HIPPROF_PROFILE_RANKS",
    own_keys={"hipprof_session_id": str | None, "hipprof_output_dir": str | None, "hipprof_trace": Any},
    listed_words={"hipprof_trace": (*_DOMAINS, _NO_DOMAIN)},
    selectors=("use_hipprof_profiler",),
)

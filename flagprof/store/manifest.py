"""What `manifest.json` holds."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from flagprof import __version__
from flagprof.config.identity import Identity, find_run_id
from flagprof.config.plan import Plan
from flagprof.errors import FlagprofError
from flagprof.masking import mask_command, mask_text
from flagprof.store.folder import FORMAT_VERSION, RankFolder


@dataclass
class Capture:
    """One session of the profiler."""

    name: str
    """What its files' names begin with."""
    state: str = "recording"
    """`recording`, `finishing` while an external profiler writes, then `saved`, `lost`, `elsewhere`,
    or `counters` where there is no trace."""
    failed: bool = False
    """A call to start or stop it failed, so that it may hold only a part."""
    steps_from_ring: int = 0
    """How many of its steps had already run when it was opened."""
    gpu: bool = False
    """Whether the trainer was using a GPU, so that a trace without one has lost everything."""
    start_stall_ns: int | None = None
    stop_stall_ns: int | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    """The backend's own facts, such as whether CUPTI was released."""


@dataclass
class Manifest:
    flagprof_format: int
    run_id: str
    rank: int
    attempt: int
    world_size: int
    ranks_per_node: int
    host: str
    pid: int
    started_ns: int
    plan: dict[str, Any]
    command: list[str]
    versions: dict[str, str]
    tool: dict[str, Any] = field(default_factory=dict)
    """An external profiler's command, output folder and exit status."""
    coordinates: dict[str, int] = field(default_factory=dict)
    """The rank on each parallel axis, where Megatron knows it."""
    rendezvous: str | None = None
    step_source: str | None = None
    first_step: int | None = None
    last_step: int | None = None
    slow_steps: list[int] = field(default_factory=list)
    """Those that set off a capture."""
    steps_split: bool = False
    """The loop marked one step several times, as for each microbatch."""
    outcome: str = "running"
    """`running`, then `captured`, `partial`, `failed`, `window_passed`, `window_not_reached`,
    `no_steps` or `watched`."""
    problems: list[str] = field(default_factory=list)
    captures: list[Capture] = field(default_factory=list)
    step_time_ns: dict[str, int | None] = field(default_factory=dict)
    """The median step on the host `before`, `during` and `after` the window."""
    attached: bool = True
    """False from the wrapper's start, or the trainer's exec, until the callback is inside the trainer's process."""
    unwritten_records: int = 0
    """Those that never reached `steps.jsonl`."""

    def masked(self) -> Manifest:
        """Without the secrets that earlier releases let through."""
        tool = {key: value for key, value in self.tool.items() if key != "command"}
        if isinstance(self.tool.get("command"), list):
            tool["command"] = mask_command(list(map(str, self.tool["command"])))
        return replace(
            self,
            command=mask_command(self.command),
            plan=Plan.from_json(self.plan).masked().to_json(),
            tool=tool,
            problems=list(map(mask_text, self.problems)),
        )

    def save(self, folder: RankFolder) -> None:
        folder.write_manifest(asdict(self))

    @classmethod
    def reopen(cls, folder: RankFolder) -> Manifest:
        """Read back what another process of this same rank wrote."""
        data = folder.read_manifest()
        return cls(**{**data, "captures": [Capture(**capture) for capture in data["captures"]]})


def open_rank(
    plan: Plan, identity: Identity, command: Sequence[str], attached: bool = True
) -> tuple[RankFolder, Manifest]:
    """Make this rank's folder, visible at once with a first manifest."""
    run_id, rendezvous = find_run_id(identity, os.environ)
    host = os.uname().nodename
    folder, attempt = RankFolder.create(Path(plan.directory, run_id), identity.rank, identity.restarts, host)
    manifest = Manifest(
        flagprof_format=FORMAT_VERSION,
        run_id=run_id,
        rank=identity.rank,
        attempt=attempt,
        world_size=identity.world_size,
        ranks_per_node=identity.per_node,
        host=host,
        pid=os.getpid(),
        started_ns=time.time_ns(),
        plan=plan.masked().to_json(),
        command=mask_command(command),
        versions={"flagprof": __version__, "python": sys.version.split()[0]},
        rendezvous=rendezvous,
        attached=attached,
    )
    try:
        manifest.save(folder)
    except OSError as error:
        raise FlagprofError(f"{folder.path} cannot be written: {error.strerror}. Set another profile_dir.") from None
    return folder, manifest

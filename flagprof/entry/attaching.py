"""`flagprof.attach`: what the wrapper does, from inside a process that something else has started."""

import os

from flagprof.config import handover
from flagprof.errors import say

TYPE_CHECKING = False  # Not taken from `typing`, which is slow to import.
if TYPE_CHECKING:
    from flagprof.config.tree import Tree


def attach(config: object = None) -> None:
    """Profile the training that this process goes on to do, if its rank turns out to be chosen.

    `config` is a Hydra config, a mapping, a ProfileConfig, an argparse namespace or the path of a YAML file. The
    default is the file that FLAGPROF_CONFIG names. A bad setting raises FlagprofError here. The rank is learnt when
    training begins, and from then on nothing raises.
    """
    # Scripts of earlier installs import this module on every rank, so the rest is imported here.
    from pathlib import Path

    from flagprof.capture import opening, placement
    from flagprof.capture.pending import PendingRecorder
    from flagprof.capture.recorder import Recorder
    from flagprof.config.plan import resolve
    from flagprof.entry import arrival
    from flagprof.store.publishing import check_writable

    if os.environ.get(handover.UNSELECTED):
        return
    launched = Recorder.attached()
    if config is None:
        config = os.environ.get(handover.CONFIG) or None  # The wrapper removes the variable, once it has read the file.
    if config is None:
        if not launched:
            say(f"Profiling is off: flagprof.attach was given no settings, and {handover.CONFIG} names no file.")
        return
    tree, settings = _read(config)
    plan = resolve(settings, tree.exp_dir())
    if plan is None:
        return
    if earlier := launched or PendingRecorder.current():
        if opening.differs(plan, earlier.plan):
            say("flagprof is in this process already, with other settings than attach was given. The first are used.")
        return
    opening.refuse_external(plan)
    if not placement.is_ray_worker():  # Ray's hook also runs on nodes that never train, and may lack the disk.
        check_writable(Path(plan.directory))
    trainers = arrival.known_trainers()
    arrival.install_adapters(PendingRecorder.attach(plan, tree, trainers), trainers)


def _read(config: object) -> "tuple[Tree, dict[str, object]]":
    from pathlib import Path

    from flagprof.config.compose import load
    from flagprof.config.tree import Tree

    if isinstance(config, str | os.PathLike):
        return load(Path(config).expanduser())
    tree = Tree(config)
    return tree, tree.settings()

"""Python imports this at start-up on a selected rank. It attaches the callback and leaves no other trace of itself."""

import importlib.util
import json
import os
import sys


def _attach() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path_importer_cache.pop(here, None)
    given = os.environ.get("FLAGPROF_ATTACH")
    if given is None:
        return
    handed = json.loads(given)
    if handed.get("argv") != [sys.argv[0], len(sys.argv)] and handed.get("pid") != os.getpid():
        return  # This is a profiler's launcher, written in Python, on its way to the trainer.
    del os.environ["FLAGPROF_ATTACH"]
    # A vendor's profiler may have added entries since the wrapper ran, so remove ours and keep theirs.
    entries = [entry for entry in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if entry != here]
    if entries or handed["path"] is not None:
        os.environ["PYTHONPATH"] = os.pathsep.join(entries)

    # The trainer's Python need not have flagprof installed, and must not use another copy of it.
    package = os.path.dirname(os.path.dirname(here))
    spec = importlib.util.spec_from_file_location("flagprof", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["flagprof"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["flagprof"])
    from flagprof.entry.arrival import attach

    attach(handed["folder"], handed["python"])


try:
    _attach()
except Exception as error:
    print(f"[flagprof] WARNING: could not attach ({error!r}). Training goes on unprofiled.", file=sys.stderr)

# Chain to the sitecustomize that we hid. Where there is none, `site` expects this very ImportError and stays silent.
del sys.modules["sitecustomize"]
importlib.import_module("sitecustomize")

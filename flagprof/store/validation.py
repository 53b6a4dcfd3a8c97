"""Read a manifest that may have been damaged or edited. The trainer does not import this, since it needs msgspec."""

from __future__ import annotations

from pathlib import Path

import msgspec

from flagprof.config.selection import MAX_RANKS
from flagprof.errors import FlagprofError
from flagprof.model.manifest import Manifest
from flagprof.store.folder import RankFolder
from flagprof.store.manifest import ManifestV1, upgrade
from flagprof.store.names import MANIFEST


def read_checked_manifest(folder: Path) -> Manifest:
    """The manifest in a rank's folder, with every field's type checked and with secrets masked."""
    stored = RankFolder(folder).read_manifest_json()
    try:
        manifest = upgrade(msgspec.convert(stored, ManifestV1)).masked()
        if not 0 < manifest.ranks_per_node <= MAX_RANKS or not 0 < manifest.world_size <= MAX_RANKS:
            raise ValueError("the job's size is impossible")
    except (ValueError, TypeError, KeyError, FlagprofError) as error:
        raise FlagprofError(f"{folder / MANIFEST} is damaged ({error}). Copy it again.") from None
    return manifest

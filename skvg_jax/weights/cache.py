"""Each checkpoint is converted once, into the cache."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from data_pipelines.storage import DEFAULT_CACHE, absolute, build_once, cache_folder, is_local


def converted_once(checkpoint: Path, recipe: object, write: Callable[[Path], None]) -> Path:
    """The folder that `write` fills. A changed checkpoint or `recipe` gets another."""
    stat = checkpoint.stat()
    identity = repr((recipe, checkpoint.resolve(), stat.st_size, stat.st_mtime_ns))
    # Weights are mapped into memory, which a bucket's files cannot be.
    cache = cache_folder() if is_local(cache_folder()) else absolute(DEFAULT_CACHE)
    folder = cache / "weights" / hashlib.sha256(identity.encode()).hexdigest()[:20]
    with build_once(folder) as needed:
        if needed:
            write(Path(folder))
    return Path(folder)
